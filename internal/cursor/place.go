package cursor

import (
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Place is how far one file has been read.
type Place struct {
	// Count is the number of lines or records. Offset is where they end, and is set for plain lines only.
	Count  int64 `cbor:"1,keyasint,omitempty"`
	Offset int64 `cbor:"2,keyasint,omitempty"`
	// LastSum is the checksum of a scanner's last record, which the file's end may have cut short.
	LastSum uint32 `cbor:"3,keyasint,omitempty"`
	// Done is set once the file's end was met, and Incomplete if any of it was passed over or refused.
	Done       bool `cbor:"4,keyasint,omitempty"`
	Incomplete bool `cbor:"5,keyasint,omitempty"`
	// Stamp and Read tell whether a file is still the one that was being read.
	Stamp Stamp  `cbor:"6,keyasint"`
	Read  Prefix `cbor:"7,keyasint"`
}

// Stamp is a regular file as it was opened. Any change to the file gives another.
type Stamp struct {
	_        struct{} `cbor:",toarray"`
	Inode    uint64
	Size     int64
	Modified int64
	Changed  int64
	// TailSum is the checksum of the last block of Size bytes.
	TailSum uint32
}

// Prefix is the start of a file, known by its checksum.
type Prefix struct {
	_    struct{} `cbor:",toarray"`
	Size int64
	Sum  uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Sum adds data to a checksum.
func Sum(sum uint32, data []byte) uint32 { return crc32.Update(sum, castagnoli, data) }

// Extend takes data that was read at offset, which must not lie past the prefix.
func (p *Prefix) Extend(offset int64, data []byte) {
	fresh := data[min(p.Size-offset, int64(len(data))):]
	p.Size, p.Sum = p.Size+int64(len(fresh)), Sum(p.Sum, fresh)
}

// StampOf returns the stamp of a regular file.
func StampOf(file *os.File) (Stamp, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return Stamp{}, err
	}
	sum, err := tailSum(file, stat.Size)
	return Stamp{Inode: stat.Ino, Size: stat.Size, Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano(), TailSum: sum}, err
}

func tailSum(file io.ReaderAt, size int64) (uint32, error) {
	const block = 4096
	return sumOf(file, max(0, size-block), size)
}

func sumOf(file io.ReaderAt, from, to int64) (uint32, error) {
	sum := crc32.New(castagnoli)
	_, err := io.CopyBuffer(sum, io.NewSectionReader(file, from, to-from), make([]byte, min(to-from+1, 1<<20)))
	return sum.Sum32(), err
}

// Size is how long the file was last known to be.
func (p *Place) Size() int64 { return max(p.Stamp.Size, p.Read.Size) }

// HoldsFor reports whether a file, which has the stamp now, is as it was or has only grown.
// If the file has been touched at all, that takes reading again what had been read.
func (p *Place) HoldsFor(file io.ReaderAt, now Stamp) (bool, error) {
	if now.Size < p.Size() || p.Stamp == (Stamp{}) {
		return false, nil
	}
	if now == p.Stamp {
		return true, nil
	}
	if sum, err := tailSum(file, p.Stamp.Size); err != nil || sum != p.Stamp.TailSum {
		return false, err
	}
	sum, err := sumOf(file, 0, p.Read.Size)
	return err == nil && sum == p.Read.Sum, err
}

// IsSameFile reports whether the file has kept its inode, and has not been written to except to grow.
// It tells a file from a later one with the same content.
func (p *Place) IsSameFile(now Stamp) bool {
	return now.Inode == p.Stamp.Inode && (now.Size > p.Stamp.Size || now.Modified == p.Stamp.Modified)
}
