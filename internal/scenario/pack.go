package scenario

import "go.yaml.in/yaml/v3"

// PackedGear is a gear with nothing unexported that its check needs, so that it can be encoded for another process.
type PackedGear struct {
	Gear   Gear
	Source *yaml.Node
}

// Pack returns the gear ready to be encoded.
func (g *Gear) Pack() PackedGear { return PackedGear{Gear: *g, Source: g.source} }

// Unpack returns a gear that locates its problems as the original does.
func (p PackedGear) Unpack() *Gear {
	p.Gear.source = p.Source
	return &p.Gear
}
