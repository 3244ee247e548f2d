package note

import (
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
)

// kind is the type of a metadata value, and its letter in a note.
type kind byte

const (
	kindString    kind = 0
	kindInt       kind = 'i'
	kindUint      kind = 'u'
	kindFloat     kind = 'f'
	kindNumber    kind = 'n'
	kindBool      kind = 'b'
	kindNull      kind = 'z'
	kindTimestamp kind = 't'
	kindJSON      kind = 'j'
	kindBytes     kind = 'y'
	kindHexBytes  kind = 'Y'
	kindHexString kind = 'S'
)

// hexPrefix is how the protocol spells metadata that is not UTF-8.
const hexPrefix = "hex:"

// textOf returns a value as the engine would spell it, and its kind.
func textOf(value any) (string, kind) {
	switch v := value.(type) {
	case string:
		return hexIfBinary(v, kindString, kindHexString)
	case []byte:
		return hexIfBinary(string(v), kindBytes, kindHexBytes)
	case int64:
		return strconv.FormatInt(v, 10), kindInt
	case int:
		return strconv.Itoa(v), kindInt
	case uint64:
		return strconv.FormatUint(v, 10), kindUint
	case float64:
		return strconv.FormatFloat(v, 'g', -1, 64), kindFloat
	case json.Number:
		return string(v), kindNumber
	case bool:
		return strconv.FormatBool(v), kindBool
	case nil:
		return "null", kindNull
	case time.Time:
		return v.Format(time.RFC3339Nano), kindTimestamp
	}
	text, _ := fastjson.Append(nil, value) // To the engine too, what has no JSON is empty.
	return string(text), kindJSON
}

func hexIfBinary(text string, plain, binary kind) (string, kind) {
	if utf8.ValidString(text) {
		return text, plain
	}
	return hexPrefix + hex.EncodeToString([]byte(text)), binary
}

func (k kind) parse(text string) (value any, ok bool) {
	var err error
	switch k {
	case kindInt:
		value, err = strconv.ParseInt(text, 10, 64)
	case kindUint:
		value, err = strconv.ParseUint(text, 10, 64)
	case kindFloat:
		value, err = strconv.ParseFloat(text, 64)
	case kindBool:
		value, err = strconv.ParseBool(text)
	case kindNull:
		return nil, text == "null"
	case kindTimestamp:
		value, err = time.Parse(time.RFC3339Nano, text)
	case kindNumber, kindJSON:
		return parseJSON(text)
	case kindBytes:
		value = []byte(text)
	case kindHexBytes:
		return parseHex(text)
	case kindHexString:
		data, ok := parseHex(text)
		return string(data), ok
	default:
		return nil, false
	}
	return value, err == nil
}

func parseHex(text string) (data []byte, ok bool) {
	digits, ok := strings.CutPrefix(text, hexPrefix)
	data, err := hex.DecodeString(digits)
	return data, ok && err == nil
}

func parseJSON(text string) (value any, ok bool) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	return value, err == nil && decoder.InputOffset() == int64(len(text))
}
