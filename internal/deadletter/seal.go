package deadletter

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
	errChecksum = errors.New("wrong checksum")
	errKey      = errors.New("cannot be decrypted")
)

// sealer guards stored bytes: by AES-256-GCM if there is a key, and otherwise by a checksum.
type sealer struct{ aead cipher.AEAD }

func newSealer(key string) sealer {
	if key == "" {
		return sealer{}
	}
	derived := must(hkdf.Key(sha256.New, []byte(key), nil, "gearbox dead letters", 32))
	return sealer{must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(derived))))}
}

func (s sealer) encrypts() bool { return s.aead != nil }

func (s sealer) appendSealed(to, plain []byte) []byte {
	if s.encrypts() {
		return s.aead.Seal(to, nil, plain, nil)
	}
	return append(binary.LittleEndian.AppendUint32(to, crc32.ChecksumIEEE(plain)), plain...)
}

// open undoes appendSealed, in place. What was sealed without a key opens with any.
func (s sealer) open(sealed []byte, encrypted bool) ([]byte, error) {
	if !encrypted {
		if len(sealed) < crc32.Size || binary.LittleEndian.Uint32(sealed) != crc32.ChecksumIEEE(sealed[crc32.Size:]) {
			return nil, errChecksum
		}
		return sealed[crc32.Size:], nil
	}
	if !s.encrypts() {
		return nil, errKey
	}
	plain, err := s.aead.Open(sealed[:0], nil, sealed, nil)
	if err != nil {
		return nil, errKey
	}
	return plain, nil
}
