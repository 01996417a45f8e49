package store

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
)

func readArchives(ctx context.Context, q querier) ([]placeRange, error) {
	return scan(ctx, q, func(rows *sql.Rows) (r placeRange, err error) {
		err = rows.Scan(&r.first, &r.last)
		return r, err
	}, `SELECT first_place, last_place FROM archives ORDER BY last_place`)
}

// checkArchives checks the layout of each archive. The walk checks the bodies in it.
func (c *checker) checkArchives(ctx context.Context) error {
	ranges, err := readArchives(ctx, c.q)
	if err != nil {
		return err
	}
	for _, r := range ranges {
		if err := c.checkArchive(ctx, r); err != nil {
			return err
		}
		c.Archives++
	}
	return nil
}

func (c *checker) checkArchive(ctx context.Context, r placeRange) error {
	path := c.archivePath(r)
	file, err := os.ReadFile(path)
	if err != nil {
		return archiveError(err)
	}
	places, err := query(ctx, c.q, func(place int64, body []byte) (int64, error) {
		// Only a crash, or an archive in the making, leaves a body in both places.
		if body != nil {
			if copied, err := readArchived(bytes.NewReader(file), place); err != nil || !bytes.Equal(copied, body) {
				return 0, damagedAt(place, "%s does not hold its records as the database does", path)
			}
		}
		return place, nil
	}, `SELECT b.place, d.data FROM batches b LEFT JOIN bodies d ON d.place = b.place WHERE b.place BETWEEN $1 AND $2 ORDER BY b.place`, r.first, r.last)
	if err != nil {
		return err
	}
	if held, ok := archivedPlaces(file); !ok || !slices.Equal(held, places) {
		return damaged(fmt.Errorf("%s holds other than the batches from entry %d to %d", path, r.first, r.last))
	}
	return nil
}

// archiveError takes a missing file for damage, and one that cannot be read for no
// finding.
func archiveError(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return damaged(err)
	}
	return err
}

// archivedPlaces lists an archive's bodies, and reports whether they fill it exactly.
func archivedPlaces(file []byte) (places []int64, ok bool) {
	if int64(len(file)) < archiveStart || !bytes.HasPrefix(file, []byte(archiveMagic)) {
		return nil, false
	}
	count := binary.BigEndian.Uint64(file[len(archiveMagic):])
	if count > uint64(len(file)/slotSize) {
		return nil, false
	}
	slots := make([]slot, count)
	if _, err := binary.Decode(file[archiveStart:], binary.BigEndian, slots); err != nil {
		return nil, false
	}
	next := archiveStart + int64(count)*slotSize
	for _, s := range slots {
		if s.Offset != next || s.Length <= 0 || s.Length > maxBody {
			return nil, false
		}
		places, next = append(places, s.Place), next+s.Length
	}
	return places, next == int64(len(file))
}
