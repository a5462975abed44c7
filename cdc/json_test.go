package cdc

import (
	"strings"
	"testing"
)

func BenchmarkAppendString(b *testing.B) {
	for name, text := range map[string]string{
		"word":     "asin",
		"name":     "Wiśniewska-1234",
		"email":    "m.wisniewska123@poczta.example",
		"english":  strings.Repeat("A line of text without anything to escape. ", 2000),
		"html":     strings.Repeat("<li class=\"item\"><a href=\"/products/12345\">A product of some kind</a></li>\n", 1000),
		"polish":   strings.Repeat("Wycieczka zaczyna się w Łodzi, a kończy późnym wieczorem nad morzem. ", 1000),
		"japanese": strings.Repeat("この商品はとても使いやすく、毎日使っています。", 1000),
	} {
		b.Run(name, func(b *testing.B) {
			var encoded []byte
			data := []byte(text)
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				encoded = AppendString(encoded[:0], data)
			}
		})
	}
}

func BenchmarkParseEvent(b *testing.B) {
	body := []byte(`{"op":"c","key":{"id":123456},"before":null,"after":{"id":123456,"order_id":41152,"role":"participant","first_name":"Małgorzata",` +
		`"last_name":"Wiśniewska-3456","gender":"K","birth_date":"1959-06-19","email":"m.wisniewska123456@poczta.example","phone":"+48 500123456",` +
		`"street":"ul. Długa 56","postal_code":"00-256","city":"Łódź","lde_id":null},"source":{"name":"rainbow","schema":"public","table":"order_persons",` +
		`"position":"1/0000000001A2B3C4#57.1","tx":"1/0000000001A2B3C4~5f3a9c1e","ts_ms":1767261600000},"ts_ms":1767261600012}`)
	for b.Loop() {
		event, _ := ParseEvent(1, body)
		for range event.After.All() {
		}
	}
}
