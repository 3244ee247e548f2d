package source

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/files"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/generate"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/tail"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A Set is all that one worker reads.
type Set struct {
	env    Env
	layout Layout
	top    *node
	// scopes are those of the file leaves, and keys counts the nodes at each path.
	scopes []cursor.Scope
	keys   map[string]int
	// tails are the keys of the file_tail leaves.
	tails []cursor.TailKey
	// stopped ends when the leaves are to stop.
	stopped context.Context
	stop    context.CancelFunc

	deletions *files.Deletions
	// joins are the leaves that hold those back.
	joins []*node
	// afterwards waits for what leaves do after they have been read.
	afterwards sync.WaitGroup
}

// A node is a part as it is read. Each copy has its own.
type node struct {
	*part
	children []*node
	// key names it among the kept values, and scope does if it reads files.
	key   string
	scope cursor.Scope
	port  string

	// leaf is nil until it is built. finished is set once it has ended by itself.
	leaf     Leaf
	feed     *feed.Feed
	finished bool
}

// New builds the leaves that are read first. The engine's inputs begin to read at once.
func New(layout Layout, env Env) (*Set, error) {
	s := &Set{env: env, layout: layout, keys: map[string]int{}}
	s.stopped, s.stop = context.WithCancel(context.Background())
	if !layout.HasOwn() {
		return s, nil
	}
	s.top, s.deletions = s.plant(layout.top, ""), files.DeletionsOf(env.Builder.Resources())
	if env.Session.Config.SourceEnded {
		return s, nil
	}
	if s.joins != nil {
		s.deletions.Hold()
	}
	if slices.ContainsFunc(layout.top.ownLeaves(), func(r *Route) bool { return !hasCursor(r.Via[0]) && r.Via[0].Kind != "generate" }) {
		env.Poison() // A leaf that is built later would have missed the first delivery.
	}
	return s, s.build(s.top)
}

// plant returns the nodes for p. port is that of all its leaves, or "" if each has its own.
func (s *Set) plant(p *part, port string) *node {
	s.keys[p.at.Path]++
	n := &node{part: p, key: fmt.Sprintf("source %s %d", p.at.Path, s.keys[p.at.Path]), port: port}
	if port == "" && (p.inTurn || p.route != nil) {
		n.port = s.commonPort(p)
	}
	for _, child := range p.children {
		n.children = append(n.children, s.plant(child, n.port))
	}
	switch {
	case p.route == nil || p.route.IsPort:
	case p.at.Kind == tail.Kind:
		s.plantTail(n)
	case readsFiles(p.at):
		if p != s.layout.top {
			n.scope = cursor.ScopeOf(files.Identity(p.at.Fields), s.scopes)
		}
		s.scopes = append(s.scopes, n.scope)
	case s.layout.resources.joinsAndDeletes(p.at):
		s.joins = append(s.joins, n)
	}
	return n
}

// commonPort returns one port for the leaves of p. In a sequence, one that went straight on would overtake one that comes back.
func (s *Set) commonPort(p *part) string {
	var ports []string
	for _, route := range p.ownLeaves() {
		ports = append(ports, s.env.portOf(route.Name))
	}
	if ports = slices.Compact(ports); len(ports) == 1 {
		return ports[0]
	}
	return proto.PortSelf
}

// build builds the leaves beneath n that are read first.
func (s *Set) build(n *node) (err error) {
	switch {
	case n.route != nil && !n.route.IsPort:
		n.leaf, err = s.newLeaf(n)
		if err == nil {
			context.AfterFunc(s.stopped, func() { n.leaf.Stop(context.Background()) })
		}
		return err
	case n.inTurn:
		if turn := s.turnOf(n); turn < len(n.children) {
			return s.build(n.children[turn])
		}
		return nil
	}
	for _, child := range n.children {
		if err := s.build(child); err != nil {
			return err
		}
	}
	return nil
}

func (s *Set) newLeaf(n *node) (Leaf, error) {
	env, at := s.env, n.at
	to := env.newFeed(at, n.route.Name, n.port)
	n.feed = to
	switch at.Kind {
	case "file", "stdin":
		leaf, err := files.NewLeaf(s.fileHost(), env.Builder, at, n.scope, to)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", at.Path, err)
		}
		return leaf, nil
	case tail.Kind:
		return s.newTail(n)
	case "dynamic":
		return env.Dynamic(at), nil
	case "generate":
		if leaf := generate.New(env.Builder, at, n.key, to, env.logAt(at.Path)); leaf != nil {
			return leaf, nil
		}
	}
	if string(env.kept()[n.key]) == identityOf(at) {
		return endedLeaf{}, nil
	}
	bare := s.layout.Watched(at.Node)
	tree.Remove(bare, "processors")
	if _, isConnector := linked.Inputs[at.Kind]; isConnector {
		tree.Set(new(tree.At(bare, at.Path)).EditFields(), linked.ManyField, tree.Literal("true"))
	}
	leaf, err := newEngineLeaf(env, tree.At(bare, at.Path), n.key, to, s.layout.resources)
	if err != nil {
		return nil, err
	}
	return leaf, nil
}

// endedLeaf stands for one of the engine's that an earlier worker has read to its end.
type endedLeaf struct{}

func (endedLeaf) Run() (finished bool) { return true }
func (endedLeaf) Stop(context.Context) {}
func (endedLeaf) Wait()                {}

// fileHost has stdin, since a gear whose own config names it is started with it.
func (s *Set) fileHost() files.Host {
	return files.Host{Session: s.env.Session, Member: s.env.Member, Log: s.env.Log, HasStdin: true}
}

// Run reads until all leaves have ended, or the session's reading has. If there was anything to read it posts
// proto.End as soon as they will emit no more. It returns once every acknowledgement has been given.
func (s *Set) Run() {
	context.AfterFunc(s.env.reading(), func() {
		if s.env.BeforeStop != nil {
			s.env.BeforeStop()
		}
		s.stop()
	})
	var joined []byte
	switch {
	case s.top == nil:
		return
	case s.env.Session.Config.SourceEnded:
		s.tidyAfterEarlier(s.top)
		joined = s.env.kept()[joinedKey]
	default:
		s.declareFiles()
		s.forgetOtherTails()
		s.warnOfRepeats()
		finished := s.read(s.top)
		joined = s.keepJoined()
		if s.env.Read != nil {
			s.env.Read(finished)
		} else {
			s.env.Session.Post(&proto.End{})
		}
	}
	s.afterwards.Wait()
	rowRefused := s.deletions.Wait()
	if len(joined) > 0 && !rowRefused {
		s.deleteJoined(joined)
	}
}

func (s *Set) declareFiles() {
	if s.scopes == nil {
		return
	}
	change, dropsPlaces := cursor.Declare(s.env.kept(), s.scopes)
	if change != nil {
		s.env.keep(change)
	}
	if dropsPlaces {
		s.env.Log.Info().Msg(files.StartsAfresh)
	}
}

func (s *Set) warnOfRepeats() {
	startsOver := false
	s.top.each(func(n *node) {
		_, isEngine := n.leaf.(*EngineLeaf)
		startsOver = startsOver || isEngine
	})
	if startsOver && s.env.Session.Config.Restarted {
		s.env.Log.Info().Msg("the gear's input starts over; one that can redeliver may repeat messages")
	}
}

// read returns when n will emit no more, and reports whether it has ended by itself.
func (s *Set) read(n *node) (finished bool) {
	switch {
	case n.leaf != nil:
		n.finished = n.leaf.Run()
		s.afterwards.Go(n.leaf.Wait)
		// A join that deletes is read again, which is how the next worker learns of its files.
		if leaf, isEngine := n.leaf.(*EngineLeaf); isEngine && n.finished && !slices.Contains(s.joins, n) {
			s.env.keep(map[string][]byte{n.key: []byte(identityOf(n.at))})
			leaf.Forget()
		}
	case n.inTurn:
		n.finished = s.readInTurn(n)
	default:
		var all sync.WaitGroup
		for _, child := range n.children {
			all.Go(func() { s.read(child) })
		}
		all.Wait()
		n.finished = !slices.ContainsFunc(n.children, func(child *node) bool { return !child.finished })
	}
	return n.finished
}

// each visits n and the nodes beneath it.
func (n *node) each(visit func(*node)) {
	visit(n)
	for _, child := range n.children {
		child.each(visit)
	}
}

// tidyAfterEarlier does what is left to do for a part that an earlier worker has read to its end.
func (s *Set) tidyAfterEarlier(n *node) {
	n.each(func(inner *node) {
		if deletesFiles(inner.at) {
			s.afterwards.Go(func() { files.DeleteFinishedEarlier(s.fileHost(), inner.scope) })
		}
	})
}

// joinedKey is for the files that joins have read, which are to be deleted once all is settled.
const joinedKey = "source joined files"

// keepJoined returns those files. There are none if a join was stopped, since it then drops what it holds.
func (s *Set) keepJoined() (joined []byte) {
	if s.joins == nil || slices.ContainsFunc(s.joins, func(n *node) bool { return !n.finished }) {
		return nil
	}
	joined = s.deletions.Held()
	s.env.keep(map[string][]byte{joinedKey: joined})
	return joined
}

func (s *Set) deleteJoined(joined []byte) {
	session := s.env.Session
	ctx := feed.WhileSettling(session)
	for _, n := range s.joins {
		if n.feed == nil {
			continue // An earlier worker has read it.
		}
		refused, err := n.feed.AwaitSettled(ctx)
		if refused || err != nil {
			return
		}
	}
	err := session.AwaitInherited(ctx)
	if err == nil && !session.RefusedEarlier() {
		files.DeleteHeld(s.fileHost(), joined)
		s.env.keep(map[string][]byte{joinedKey: {}})
	}
}
