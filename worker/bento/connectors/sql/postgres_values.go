package sql

import (
	"bytes"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// The types that are not handled as plain text.
const (
	boolOID        = 16
	byteaOID       = 17
	int8OID        = 20
	int2OID        = 21
	int4OID        = 23
	float4OID      = 700
	float8OID      = 701
	dateOID        = 1082
	timeOID        = 1083
	timestampOID   = 1114
	timestamptzOID = 1184
	timetzOID      = 1266
)

// postgresParams are one call's arguments on the wire. They go as text for the server to parse, but to a bytea as they are.
type postgresParams struct {
	values  [][]byte
	formats []int16
	buffer  []byte
}

func (p *postgresParams) encode(args []any, types []uint32) {
	const textFormat, binaryFormat = 0, 1
	// A nil value is NULL, so an empty one needs a buffer to be part of.
	p.values, p.formats, p.buffer = p.values[:0], p.formats[:0], slices.Grow(p.buffer[:0], 1)
	for i, arg := range args {
		var value []byte
		if arg != nil {
			start := len(p.buffer)
			p.buffer = appendParam(p.buffer, arg)
			value = p.buffer[start:]
		}
		format := int16(textFormat)
		if types[i] == byteaOID {
			format = binaryFormat
		}
		p.values, p.formats = append(p.values, value), append(p.formats, format)
	}
}

func appendParam(to []byte, arg any) []byte {
	switch v := arg.(type) {
	case string:
		return append(to, v...)
	case []byte:
		return append(to, v...)
	case bool:
		return strconv.AppendBool(to, v)
	case int64:
		return strconv.AppendInt(to, v, 10)
	case uint64:
		return strconv.AppendUint(to, v, 10)
	case float64:
		return strconv.AppendFloat(to, v, 'f', -1, 64)
	}
	moment := arg.(time.Time)
	layout := "-01-02 15:04:05.999999999Z07:00"
	if _, offset := moment.Zone(); offset%60 != 0 {
		layout += ":00"
	}
	if year := moment.Year(); year < 1 {
		return moment.AppendFormat(time.Date(1-year, 1, 1, 0, 0, 0, 0, time.UTC).AppendFormat(to, "2006"), layout+" BC")
	}
	return moment.AppendFormat(to, "2006"+layout)
}

// postgresRows reads results, which come as text.
type postgresRows struct {
	// columns are those of the last result, and are never changed: most results have the same.
	columns []string
	values  []any
}

func (r *postgresRows) read(result *pgconn.ResultReader, to receiver) error {
	if fields := result.FieldDescriptions(); to != nil && fields != nil {
		if !slices.EqualFunc(fields, r.columns, func(field pgconn.FieldDescription, name string) bool { return field.Name == name }) {
			r.columns, r.values = make([]string, len(fields)), make([]any, len(fields))
			for i, field := range fields {
				r.columns[i] = field.Name
			}
		}
		to.begin(r.columns)
		for result.NextRow() {
			for i, text := range result.Values() {
				r.values[i] = postgresValue(fields[i].DataTypeOID, text)
			}
			to.add(r.values)
		}
		clear(r.values)
	}
	_, err := result.Close()
	return err
}

// postgresValue keeps as text what JSON has no other way to say, such as NaN, infinity and a year before Christ.
func postgresValue(oid uint32, text []byte) any {
	if text == nil {
		return nil
	}
	switch oid {
	case boolOID:
		return string(text) == "t"
	case int2OID, int4OID, int8OID:
		if number, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return number
		}
	case float4OID, float8OID:
		if number, err := strconv.ParseFloat(string(text), 64); err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
			return number
		}
	case byteaOID:
		return string(decodeBytea(text))
	case dateOID, timeOID, timetzOID, timestampOID, timestamptzOID:
		if moment, ok := parseMoment(oid, string(text)); ok {
			return moment
		}
	}
	return string(text)
}

func parseMoment(oid uint32, text string) (moment time.Time, ok bool) {
	layout, days := time.DateTime, 0
	switch oid {
	case dateOID:
		layout = time.DateOnly
	case timeOID, timetzOID:
		layout = time.TimeOnly
		if rest, endsDay := strings.CutPrefix(text, "24:"); endsDay {
			text, days = "00:"+rest, 1
		}
	}
	if oid == timetzOID || oid == timestamptzOID {
		const fullZone = "-07:00:00"
		zone := text[max(0, strings.LastIndexAny(text, "+-")):]
		layout += fullZone[:min(len(zone), len(fullZone))]
	}
	moment, err := time.ParseInLocation(layout, text, time.UTC)
	if days != 0 {
		moment = moment.AddDate(0, 0, days)
	}
	return moment, err == nil
}

// decodeBytea reads either setting of bytea_output.
func decodeBytea(text []byte) (plain []byte) {
	if digits, isHex := bytes.CutPrefix(text, []byte(`\x`)); isHex {
		plain, _ = hex.AppendDecode(nil, digits) // The server wrote them.
		return plain
	}
	for len(text) > 0 {
		char, length := text[0], 1
		if bytes.HasPrefix(text, []byte(`\\`)) {
			length = 2
		} else if char == '\\' && len(text) >= 4 {
			char, length = (text[1]-'0')<<6|(text[2]-'0')<<3|(text[3]-'0'), 4
		}
		plain, text = append(plain, char), text[length:]
	}
	return plain
}
