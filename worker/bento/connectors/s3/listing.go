package s3

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// So many objects are fetched before their turn, or so many bytes. One that is larger than smallObject waits for its turn.
const aheadObjects, aheadBytes, smallObject = 32, 8 << 20, 2 << 20

// A listing gives the objects under a prefix in the server's order.
type listing struct {
	bucket  *bucket
	prefix  string
	outwait outwait

	// coming has the next page, which has been asked for. It is nil after the last.
	coming chan page
	// listed is the rest of the page at hand, and ahead the objects before those, which are being fetched.
	listed    []entry
	ahead     []*object
	aheadSize int64
}

type entry struct {
	key  string
	size int64
}

type page struct {
	// token asks for this page, and next for the one after it, if there is one.
	token, next *string
	entries     []entry
	err         error
}

func newListing(ctx context.Context, b *bucket, prefix string, outwait outwait) *listing {
	l := &listing{bucket: b, prefix: prefix, outwait: outwait}
	l.ask(ctx, nil)
	return l
}

// next returns false after the last object, or once ctx has ended.
func (l *listing) next(ctx context.Context) (*object, bool) {
	for len(l.ahead)+len(l.listed) == 0 && l.coming != nil && ctx.Err() == nil {
		l.turnPage(ctx)
	}
	l.fetchAhead(ctx)
	if len(l.ahead) == 0 || ctx.Err() != nil {
		return nil, false
	}
	o := l.ahead[0]
	l.ahead[0] = nil
	l.ahead, l.aheadSize = l.ahead[1:], l.aheadSize-o.early
	return o, true
}

func (l *listing) fetchAhead(ctx context.Context) {
	for ; len(l.listed) > 0 && len(l.ahead) < aheadObjects && l.aheadSize < aheadBytes; l.listed = l.listed[1:] {
		o := newObject(ctx, l.bucket, l.listed[0].key, l.outwait)
		if size := l.listed[0].size; size <= smallObject {
			o.fetchEarly(size)
		}
		l.ahead, l.aheadSize = append(l.ahead, o), l.aheadSize+o.early
	}
}

func (l *listing) ask(ctx context.Context, token *string) {
	coming := make(chan page, 1)
	l.coming = coming
	go func() { coming <- l.list(ctx, token, answerTime) }()
}

func (l *listing) turnPage(ctx context.Context) {
	p, isFirstTry := <-l.coming, true
	l.coming = nil
	err := l.outwait(ctx, func(patience time.Duration) error {
		// A page that was asked for long ago may have met an outage that is over.
		if p.err != nil && (!isFirstTry || p.token != nil) {
			p = l.list(ctx, p.token, patience)
		}
		isFirstTry = false
		return p.err
	})
	l.listed = p.entries
	if err == nil && p.next != nil {
		l.ask(ctx, p.next)
	}
}

// list has only outages for errors, since nothing can be read without it.
func (l *listing) list(ctx context.Context, token *string, patience time.Duration) page {
	// XML cannot hold every character that a key can.
	out, err := call(ctx, l.bucket, patience, (*sdk.Client).ListObjectsV2,
		&sdk.ListObjectsV2Input{Bucket: &l.bucket.name, Prefix: unlessEmpty(l.prefix), ContinuationToken: token, EncodingType: types.EncodingTypeUrl})
	p := page{token: token}
	if err == nil {
		err = p.fill(out)
	}
	if err != nil {
		return page{token: token, err: connector.Outage(fmt.Errorf("bucket %q: %s", l.bucket.name, err.Error()))}
	}
	return p
}

func (p *page) fill(out *sdk.ListObjectsV2Output) (err error) {
	for _, listed := range out.Contents {
		key := aws.ToString(listed.Key)
		if out.EncodingType == types.EncodingTypeUrl {
			key, err = url.QueryUnescape(key)
		}
		if err != nil {
			return err
		}
		p.entries = append(p.entries, entry{key: key, size: max(0, aws.ToInt64(listed.Size))})
	}
	if aws.ToBool(out.IsTruncated) {
		p.next = unlessEmpty(aws.ToString(out.NextContinuationToken))
		if p.next == nil {
			return errors.New("the listing is cut short, and the server does not say how to go on")
		}
	}
	return nil
}
