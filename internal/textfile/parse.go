package textfile

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/scopewire/scopewire/internal/fault"
)

const byteOrderMark = "\uFEFF"

func parse(data []byte) (*Source, *fault.Problem) {
	text, problem := toUTF8(data)
	if problem != nil {
		return nil, problem
	}
	if !bytes.ContainsRune(text, '\n') && bytes.ContainsRune(text, '\r') {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	start := contentStart(text)
	var root *node
	switch {
	case start == len(text):
		problem = problemAt(text, 0, "the text is empty")
	case bytes.HasPrefix(text[start:], []byte("```")):
		problem = problemAt(text, start, "the text is inside a Markdown code fence: remove the ``` lines")
	case looksLikeJSON(text[start:]):
		root, problem = parseJSON(text, start)
	default:
		root, problem = parseYAML(text)
	}
	if problem != nil {
		return nil, problem
	}
	return &Source{text: text, root: root}, nil
}

func toUTF8(data []byte) ([]byte, *fault.Problem) {
	if wide := wideEncoding(data); wide != nil {
		// The decoders put U+FFFD in place of what they cannot read.
		text, err := wide.NewDecoder().Bytes(data)
		if i := bytes.IndexRune(text, utf8.RuneError); err != nil || i >= 0 {
			return nil, problemAt(text, i, "the text is cut short or damaged: save it again as UTF-8")
		}
		data = text
	}
	data = bytes.TrimLeft(data, byteOrderMark)
	if !utf8.Valid(data) {
		valid := 0
		for {
			r, size := utf8.DecodeRune(data[valid:])
			if r == utf8.RuneError && size <= 1 {
				return nil, problemAt(data, valid, "the text is not valid UTF-8: save it again as UTF-8")
			}
			valid += size
		}
	}
	if i := bytes.IndexByte(data, 0); i >= 0 {
		return nil, problemAt(data, i, "the text holds a NUL byte: expected JSON or YAML")
	}
	return data, nil
}

// wideEncoding tells UTF-16 and UTF-32 by a byte-order mark, or by the zero
// bytes in the first character, which is ASCII in any useful text.
func wideEncoding(data []byte) encoding.Encoding {
	starts := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	switch {
	case len(data) < 2:
		return nil
	case starts("\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case starts("\xff\xfe\x00\x00") || bytes.HasPrefix(data[1:], []byte("\x00\x00\x00")):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case starts("\xfe\xff") || data[0] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case starts("\xff\xfe") || data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return nil
}

// contentStart skips leading blank lines and # comments.
func contentStart(text []byte) int {
	rest := bytes.TrimLeft(text, " \t\r\n")
	for len(rest) > 0 && rest[0] == '#' {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
		rest = bytes.TrimLeft(rest, " \t\r\n")
	}
	return len(text) - len(rest)
}

// looksLikeJSON decides by the start alone. Most broken JSON is valid YAML that
// means something else, so the YAML parser never gets a second try.
func looksLikeJSON(content []byte) bool {
	switch content[0] {
	case '{', '[', '/':
		return true
	case '"': // JSON that has lost its first brace
		line, _, _ := bytes.Cut(content, []byte("\n"))
		return bytes.HasSuffix(bytes.TrimSpace(line), []byte(","))
	}
	return false
}
