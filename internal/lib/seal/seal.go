// Package seal keeps a value unreadable until the data that it belonged to is seen again.
//
// The key is derived from that data, and the caller keeps neither. So the value is as hard to read as the data is to guess.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
)

// Seal encrypts a value under a secret of any length.
func Seal(secret, value []byte) []byte { return cipherFor(secret).Seal(nil, nil, value, nil) }

// Open returns a sealed value. ok is false if it was sealed under another secret.
func Open(secret, sealed []byte) (value []byte, ok bool) {
	value, err := cipherFor(secret).Open(nil, nil, sealed, nil)
	return value, err == nil
}

func cipherFor(secret []byte) cipher.AEAD {
	// The prefix keeps the key apart from any hash of the same data that the caller stores.
	key := sha256.Sum256(append([]byte("tailrace seal\x00"), secret...))
	block, _ := aes.NewCipher(key[:])              // fails only for a key of the wrong length
	aead, _ := cipher.NewGCMWithRandomNonce(block) // fails only for a block that is not AES
	return aead
}
