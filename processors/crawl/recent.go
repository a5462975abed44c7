package crawl

const recentSize = 8192

// recent is a map that keeps at least the last recentSize keys, and at most twice as many.
type recent[K comparable, V any] struct{ young, old map[K]V }

func (r *recent[K, V]) put(key K, value V) {
	if len(r.young) >= recentSize {
		r.young, r.old = r.old, r.young
		clear(r.young)
	}
	if r.young == nil {
		r.young = map[K]V{}
	}
	r.young[key] = value
}

func (r *recent[K, V]) get(key K) (V, bool) {
	value, ok := r.young[key]
	if !ok {
		value, ok = r.old[key]
	}
	return value, ok
}

func (r *recent[K, V]) clear() { *r = recent[K, V]{} }
