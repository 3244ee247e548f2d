// Package seal guards stored bytes: by AES-256-GCM if there is a key, and otherwise by a checksum.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
)

var (
	// ErrChecksum means that bytes which were sealed without a key are damaged.
	ErrChecksum = errors.New("wrong checksum")
	// ErrKey means that encrypted bytes are damaged, or that the key is not theirs.
	ErrKey = errors.New("cannot be decrypted")
)

// Sealer seals and opens bytes. The zero value has no key.
type Sealer struct{ aead cipher.AEAD }

// New returns a Sealer for a key, which may be empty. Each purpose has a cipher of its own, so it is part of the stored format.
func New(key, purpose string) Sealer {
	if key == "" {
		return Sealer{}
	}
	derived := must(hkdf.Key(sha256.New, []byte(key), nil, purpose, 32))
	return Sealer{must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(derived))))}
}

// Encrypts reports whether there is a key.
func (s Sealer) Encrypts() bool { return s.aead != nil }

// Append appends the sealed form of plain.
func (s Sealer) Append(to, plain []byte) []byte {
	if s.Encrypts() {
		return s.aead.Seal(to, nil, plain, nil)
	}
	return append(binary.LittleEndian.AppendUint32(to, crc32.ChecksumIEEE(plain)), plain...)
}

// Open undoes Append, in place. What was sealed without a key opens with any.
func (s Sealer) Open(sealed []byte, encrypted bool) ([]byte, error) {
	if !encrypted {
		if len(sealed) < crc32.Size || binary.LittleEndian.Uint32(sealed) != crc32.ChecksumIEEE(sealed[crc32.Size:]) {
			return nil, ErrChecksum
		}
		return sealed[crc32.Size:], nil
	}
	if !s.Encrypts() {
		return nil, ErrKey
	}
	plain, err := s.aead.Open(sealed[:0], nil, sealed, nil)
	if err != nil {
		return nil, ErrKey
	}
	return plain, nil
}

// must is for calls that fail only on constant arguments.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
