package store

import (
	"context"
	"errors"

	"filippo.io/torchwood"
	"golang.org/x/mod/sumdb/tlog"
)

// ErrNoTile means that a path is not that of a tile which the log has.
var ErrNoTile = errors.New("the log has no such tile")

// Tile returns the tile or the bundle of entries at a path of C2SP's tlog-tiles,
// such as tile/0/x001/234.p/56. What it once returns for a path never changes.
func (l *Log) Tile(ctx context.Context, path string) ([]byte, error) {
	t, err := torchwood.ParseTilePath(path)
	if err != nil || torchwood.TilePath(t) != path || t.L > 63/torchwood.TileHeight {
		return nil, ErrNoTile
	}
	head, err := l.Checkpoint(ctx)
	if err != nil {
		return nil, err
	}
	width, first := head.Size>>(max(t.L, 0)*torchwood.TileHeight), t.N*torchwood.TileWidth
	if t.N < 0 || t.N > width/torchwood.TileWidth || first+int64(t.W) > width {
		return nil, ErrNoTile
	}
	if t.L >= 0 {
		return tlog.ReadTileData(t, hashReader(ctx, l.db))
	}
	entries, err := l.Entries(ctx, first, first+int64(t.W))
	if err != nil {
		return nil, err
	}
	var bundle []byte
	for _, e := range entries {
		if bundle, err = torchwood.AppendTileEntry(bundle, e.Leaf); err != nil {
			return nil, damaged(err)
		}
	}
	return bundle, nil
}
