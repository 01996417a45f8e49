package store

import "context"

// Cosigned returns the last checkpoint that each witness cosigned, in the order of
// the witnesses' keys. Each is a note with the log's signature and that witness's.
func (l *Log) Cosigned(ctx context.Context) ([]string, error) {
	return query(ctx, l.db, asText, `SELECT 0, checkpoint FROM cosigned ORDER BY witness`)
}

// SaveCosigned keeps a checkpoint that the witness with some key cosigned, unless a
// larger one is kept.
func (s *Store) SaveCosigned(ctx context.Context, witness string, size int64, note string) error {
	return s.write(ctx, func(w *writer) {
		w.exec(ctx, `INSERT INTO cosigned VALUES ($1, $2, $3) ON CONFLICT (witness) DO UPDATE SET size = $2, checkpoint = $3 WHERE cosigned.size <= $2`, witness, size, note)
	})
}
