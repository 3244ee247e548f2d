package sql

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
)

// readMySQLRows closes rows. A statement with no parameters gets its numbers as text from the server, and Bento leaves them so.
func readMySQLRows(rows driver.Rows, to receiver, numbersAsText bool) (err error) {
	if columns := rows.Columns(); to != nil && len(columns) > 0 {
		to.begin(columns)
		raw, values := make([]driver.Value, len(columns)), make([]any, len(columns))
		for err = rows.Next(raw); err == nil; err = rows.Next(raw) {
			for i, value := range raw {
				values[i] = value
				if text, isText := value.([]byte); isText {
					values[i] = string(text)
				} else if numbersAsText {
					values[i] = numberAsText(value, rows, i)
				}
			}
			to.add(values)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return cmp.Or(err, rows.Close())
}

// numberAsText undoes the driver's parsing, and leaves what is no number alone.
func numberAsText(value any, rows driver.Rows, column int) any {
	var number float64
	bits := 64
	switch v := value.(type) {
	case int64:
		return strconv.FormatInt(v, 10)
	case uint64:
		return strconv.FormatUint(v, 10)
	case float32:
		number, bits = float64(v), 32
	case float64:
		number = v
	default:
		return value
	}
	const mostDecimals = 30
	if _, decimals, ok := rows.(driver.RowsColumnTypePrecisionScale).ColumnTypePrecisionScale(column); ok && decimals <= mostDecimals {
		return strconv.FormatFloat(number, 'f', int(decimals), bits)
	}
	return floatAsText(number, bits)
}

func floatAsText(number float64, bits int) string {
	digits, exponent, _ := strings.Cut(strconv.FormatFloat(number, 'e', -1, bits), "e")
	power, _ := strconv.Atoi(exponent) // It was just written.
	if power < -15 || power >= 15 && number == math.Trunc(number) {
		return digits + "e" + strconv.Itoa(power)
	}
	return strconv.FormatFloat(number, 'f', -1, bits)
}
