package config

// TextForm is the sort of text that an input reads. The zero value is any bytes.
type TextForm struct{ Text, CSV, LazyQuotes bool }
