package store

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sort"
	"time"

	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/ledger"
)

// An archive is this line, the number of its bodies, each body's place, offset and
// length in order, and then the bodies. Numbers are 64 bits, big-endian.
const (
	archiveMagic = "attestgate archive 1\n"
	archiveStart = int64(len(archiveMagic)) + 8
	slotSize     = 24
	// archiveSize is the size of bodies at which a file is ended.
	archiveSize = 64 << 20
	// archiveStep is how many bodies are read or deleted at once.
	archiveStep = 512
)

type slot struct{ Place, Offset, Length int64 }

func (l *Log) archivePath(r placeRange) string {
	return filepath.Join(l.archive, fmt.Sprintf("%015d-%015d.bodies", r.first, r.last))
}

// archived reads a body that is no longer in the database.
func (l *Log) archived(ctx context.Context, q querier, place int64) ([]byte, error) {
	var r placeRange
	err := q.QueryRowContext(ctx, `SELECT first_place, last_place FROM archives WHERE last_place >= $1 ORDER BY last_place LIMIT 1`, place).Scan(&r.first, &r.last)
	if errors.Is(err, sql.ErrNoRows) || err == nil && place < r.first {
		return nil, damaged(fmt.Errorf("entry %d: its records are missing", place))
	} else if err != nil {
		return nil, err
	}
	f, err := os.Open(l.archivePath(r))
	if err != nil {
		return nil, archiveError(fmt.Errorf("entry %d: its records were archived: %w", place, err))
	}
	defer f.Close()
	body, err := readArchived(f, place)
	if err != nil {
		return nil, damaged(fmt.Errorf("entry %d: %s: %w", place, f.Name(), err))
	}
	return body, nil
}

func readArchived(f io.ReaderAt, place int64) ([]byte, error) {
	head := make([]byte, archiveStart)
	_, err := f.ReadAt(head, 0)
	count := binary.BigEndian.Uint64(head[len(archiveMagic):])
	if err != nil || !bytes.HasPrefix(head, []byte(archiveMagic)) || count > archiveSize {
		return nil, errors.New("it is not an archive of format 1")
	}
	var found slot
	sort.Search(int(count), func(i int) bool {
		var s slot
		if binary.Read(io.NewSectionReader(f, archiveStart+int64(i)*slotSize, slotSize), binary.BigEndian, &s) == nil && s.Place == place {
			found = s
		}
		return s.Place >= place
	})
	if found.Length <= 0 || found.Length > maxBody {
		return nil, errors.New("its records are not in it")
	}
	body := make([]byte, found.Length)
	if _, err := f.ReadAt(body, found.Offset); err != nil {
		return nil, fmt.Errorf("its records cannot be read: %w", err)
	}
	return body, nil
}

// An Archive is one file of bodies.
type Archive struct {
	Path    string
	Batches int
	Bytes   int64
}

// ErrOvertaken means that another call archived the same bodies first.
var ErrOvertaken = errors.New("another archive was made meanwhile")

// Archive moves the oldest bodies, of those that came before a time, into one new
// file, and records an event with the file's name as its subject. It returns no batches
// once there is nothing left to move.
//
// The file is durable before the database names it, and named before any body is
// deleted. A crash leaves at worst a file that nothing names, or bodies in both
// places, which the next call deletes.
func (s *Store) Archive(ctx context.Context, before time.Time, e Event) (Archive, error) {
	done, err := s.dropArchived(ctx)
	if err != nil {
		return Archive{}, err
	}
	slots, bodies, err := s.log.oldBodies(ctx, done, before)
	if err != nil || len(slots) == 0 {
		return Archive{}, err
	}
	for i := range slots {
		slots[i].Offset += archiveStart + int64(len(slots))*slotSize
	}
	file, err := binary.Append(binary.BigEndian.AppendUint64([]byte(archiveMagic), uint64(len(slots))), binary.BigEndian, slots)
	if err != nil {
		return Archive{}, err
	}
	file = append(file, bodies...)
	r := placeRange{slots[0].Place, slots[len(slots)-1].Place}
	made := Archive{Path: s.log.archivePath(r), Batches: len(slots), Bytes: int64(len(file))}
	if err := errors.Join(os.MkdirAll(s.log.archive, 0o700), syncFolder(filepath.Dir(s.log.archive))); err != nil {
		return Archive{}, err
	}
	if err := disk.Write(made.Path, file, 0o600); err != nil {
		return Archive{}, err
	}
	e.Subject = filepath.Base(made.Path)
	err = s.write(ctx, func(w *writer) {
		w.event(ctx, e, ledger.Blobs{}) // which takes the log's lock, and so orders archives
		var last int64
		if w.row(ctx, `SELECT coalesce(max(last_place), -1) FROM archives`, nil, &last) && last != done {
			w.err = ErrOvertaken
		}
		w.exec(ctx, `INSERT INTO archives VALUES ($1, $2)`, r.last, r.first)
	})
	if err == nil {
		_, err = s.dropArchived(ctx)
	}
	return made, err
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// oldBodies reads a file's worth of bodies past a place. Offsets count from the first.
func (l *Log) oldBodies(ctx context.Context, after int64, before time.Time) (slots []slot, bodies []byte, err error) {
	for more := true; more && err == nil; {
		more = false
		var full bool
		_, err = scan(ctx, l.db, func(rows *sql.Rows) (none struct{}, err error) {
			var leaf, body sql.RawBytes
			if full {
				return none, nil
			}
			if err := rows.Scan(&after, &leaf, &body); err != nil {
				return none, err
			}
			parsed, err := ledger.ParseLeaf(leaf)
			if err != nil {
				return none, damaged(err)
			}
			if full = !parsed.Time().Before(before) || len(bodies) >= archiveSize; !full {
				slots, bodies = append(slots, slot{after, int64(len(bodies)), int64(len(body))}), append(bodies, body...)
			}
			more = !full
			return none, nil
		}, `SELECT d.place, l.leaf, d.data FROM bodies d JOIN leaves l ON l.place = d.place WHERE d.place > $1 ORDER BY d.place LIMIT $2`, after, archiveStep)
	}
	return slots, bodies, err
}

// dropArchived deletes the bodies of the last archive, a few at a time so that no
// other write waits long, and each only once it has been read back from the file.
// It returns the last place that is archived.
func (s *Store) dropArchived(ctx context.Context) (int64, error) {
	var r placeRange
	err := s.log.db.QueryRowContext(ctx, `SELECT first_place, last_place FROM archives ORDER BY last_place DESC LIMIT 1`).Scan(&r.first, &r.last)
	if errors.Is(err, sql.ErrNoRows) {
		return -1, nil
	}
	var file []byte
	for err == nil {
		var places []int64
		places, err = query(ctx, s.log.db, func(place int64, body []byte) (_ int64, err error) {
			if file == nil {
				if file, err = os.ReadFile(s.log.archivePath(r)); err != nil {
					return 0, err
				}
			}
			if copied, err := readArchived(bytes.NewReader(file), place); err != nil || !bytes.Equal(copied, body) {
				return 0, fmt.Errorf("%s does not hold entry %d as the database does, so the database keeps it", s.log.archivePath(r), place)
			}
			return place, nil
		}, `SELECT place, data FROM bodies WHERE place BETWEEN $1 AND $2 ORDER BY place LIMIT $3`, r.first, r.last, archiveStep)
		if len(places) == 0 {
			break
		}
		err = s.write(ctx, func(w *writer) {
			w.exec(ctx, `DELETE FROM bodies WHERE place BETWEEN $1 AND $2`, places[0], places[len(places)-1])
		})
	}
	return r.last, err
}
