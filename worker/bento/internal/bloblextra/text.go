package bloblextra

import (
	"errors"
	"slices"
	"strings"

	"github.com/gosimple/slug"
	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"golang.org/x/net/html"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

func registerText(r registry) {
	r.method("slug", describe("Makes text fit for a URL.", bloblang.NewStringParam("lang").Default("en")), newSlug)
	r.advancedMethod("strip_html", describe("Returns HTML without its tags, but for those in preserve.",
		bloblang.NewAnyParam("preserve").Optional()), newStripHTML)
}

func newSlug(args *bloblang.ParsedParams) (bloblang.Method, error) {
	language, err := args.GetString("lang")
	return bloblang.StringMethod(func(text string) (any, error) { return slug.MakeLang(text, language), nil }), err
}

// unseenElements lose their content with their tags.
var unseenElements = []string{"frameset", "iframe", "noembed", "noframes", "noscript", "object", "script", "style", "title"}

// preservable are the elements that mean something without attributes, which are always removed, and that run nothing.
const preservable = "abbr acronym address article aside audio b bdi blockquote body br button canvas caption center cite code col colgroup " +
	"datalist dd del details dfn div dl dt em fieldset figcaption figure footer h1 h2 h3 h4 h5 h6 head header hgroup hr html i ins kbd li " +
	"mark marquee nav ol optgroup option p picture pre q rp rt ruby s samp section select small span strike strong sub summary sup svg " +
	"table tbody td textarea tfoot th thead time title tr tt u ul var video wbr"

func newStripHTML(args *bloblang.ParsedParams) (method, error) {
	preserve, err := args.Get("preserve")
	if err != nil {
		return nil, err
	}
	kept, err := preserved(preserve)
	return func(_ *bloblang.ExecContext, target *bloblang.ExecFunction, value any) (any, error) {
		switch value := value.(type) {
		case string:
			return stripHTML(value, kept), nil
		case []byte:
			return []byte(stripHTML(string(value), kept)), nil
		}
		return nil, benthos.WrongType(value, target, "string")
	}, err
}

func preserved(argument any) (kept []string, _ error) {
	errShape := errors.New("preserve has to be an array of strings")
	names, isArray := argument.([]any)
	if !isArray && argument != nil {
		return nil, errShape
	}
	for _, name := range names {
		text, isText := asText(name)
		if !isText {
			return nil, errShape
		}
		if text = strings.ToLower(text); slices.Contains(strings.Fields(preservable), text) {
			kept = append(kept, text)
		}
	}
	return kept, nil
}

// stripHTML returns HTML still: its text is escaped.
func stripHTML(text string, kept []string) string {
	var stripped strings.Builder
	unseen := 0
	tokens := html.NewTokenizer(strings.NewReader(text))
	for tokens.Next() != html.ErrorToken {
		token := tokens.Token()
		token.Attr = nil
		switch {
		case token.Type == html.CommentToken, token.Type == html.DoctypeToken:
		case token.Type == html.TextToken, slices.Contains(kept, token.Data):
			if unseen == 0 {
				stripped.WriteString(token.String())
			}
		case !slices.Contains(unseenElements, token.Data):
		case token.Type == html.StartTagToken:
			unseen++
		case token.Type == html.EndTagToken:
			unseen = max(0, unseen-1)
		}
	}
	return stripped.String()
}
