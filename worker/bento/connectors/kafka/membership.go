package kafka

import (
	"context"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// memberPrefix and a member's id make the key under which the name of its group is kept.
const memberPrefix = "kafka member "

// A membership tells the gear's next worker who this one was in its group. If this one is killed, the next
// leaves the group in its name, and need not wait for its session to time out. A broker gives no id out twice,
// so that can touch no other member, as a static member's id could if two racks came by the same one.
type membership struct {
	host  *connector.Host
	group string

	mu sync.Mutex
	// id is the one that is kept.
	id      string
	hasLeft bool

	hasRemoved bool
}

// record keeps the id that the client has now.
func (m *membership) record(client *kgo.Client) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if id, _ := client.GroupMetadata(); id != "" && id != m.id && !m.hasLeft {
		m.host.Keep(memberPrefix+id, []byte(m.group))
		m.replace(id)
	}
}

func (m *membership) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hasLeft = true
	m.replace("")
}

func (m *membership) replace(id string) {
	if m.id != "" {
		m.host.Keep(memberPrefix+m.id, []byte{})
	}
	m.id = id
}

// removeEarlier takes the gear's earlier workers out of the group. Where that fails, their sessions time out.
func (m *membership) removeEarlier(ctx context.Context, client *kgo.Client) {
	if m.hasRemoved {
		return
	}
	m.hasRemoved = true
	for key, group := range m.host.Kept() {
		id, isMember := strings.CutPrefix(key, memberPrefix)
		if !isMember || string(group) != m.group {
			continue
		}
		request := kmsg.LeaveGroupRequest{Group: m.group, MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}}
		_, _ = request.RequestWith(ctx, client) // The broker may have forgotten it already.
		m.host.Keep(key, []byte{})
	}
}
