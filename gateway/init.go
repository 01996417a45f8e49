package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	_ "embed"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"text/template"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/verifiers/input"
)

// The files of a data folder.
const (
	ConfigFile     = "config.yaml"
	CredentialFile = "admin.credential"
	CAFile         = "ca.pem"
	NodeCAFile     = "node-ca.pem"
	LedgerKeyFile  = "ledger.pub"
	keysFile       = "keys.json"
	databaseFile   = "attestgate.db"
)

//go:embed config.yaml.tmpl
var configTemplate string

// Setup holds the choices that go into a new data folder.
type Setup struct {
	URL string
	// Listen defaults to the URL's port: on loopback if the URL's host is, and
	// otherwise on every address.
	Listen string
	// TPMTrust lists files of TPM anchors, which are copied into the folder.
	TPMTrust []string
	// Mirror, if set, is one address that stands in for every vendor.
	Mirror string
	// SimulationRoots make the gateway a simulated one for good.
	SimulationRoots []*x509.Certificate
}

// Init makes a data folder with new keys, a database, an admin credential and a
// commented configuration. It refuses a folder that holds anything, and leaves
// nothing behind if it fails.
func Init(ctx context.Context, dir string, setup Setup) (err error) {
	files, k, credential, err := prepare(setup)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := disk.Lock(dir)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	defer lock.Close()
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			return fmt.Errorf("%s is not empty (it holds %s); a gateway is never initialised over anything", dir, entry.Name())
		}
	}
	defer func() {
		for name := range files {
			if err != nil {
				_ = os.Remove(filepath.Join(dir, name)) // it may not have been written
			}
		}
	}()
	for name, data := range files {
		mode := os.FileMode(0o644)
		if name == CredentialFile {
			mode = 0o600
		}
		if err := disk.Write(filepath.Join(dir, name), data, mode); err != nil {
			return err
		}
	}
	files[databaseFile] = nil
	db, err := store.Create(ctx, filepath.Join(dir, databaseFile), k.Ledger)
	if err != nil {
		return err
	}
	if err := errors.Join(db.Commit(ctx, store.Change{Secrets: []store.Secret{credential}}), db.Close()); err != nil {
		return err
	}
	// The keys come last: a folder without them is refused as unfinished.
	data, err := k.Marshal()
	if err != nil {
		return err
	}
	return disk.Write(filepath.Join(dir, keysFile), data, 0o600)
}

// prepare checks the setup and makes all that Init writes.
func prepare(setup Setup) (files map[string][]byte, k *keys.Keys, credential store.Secret, err error) {
	u, err := api.ParseURL(setup.URL)
	if err != nil {
		return nil, nil, credential, err
	}
	host := ""
	if ip := net.ParseIP(u.Hostname()); ip != nil && ip.IsLoopback() {
		host = u.Hostname()
	} else if u.Hostname() == "localhost" {
		host = "127.0.0.1"
	}
	setup.URL, setup.Listen = u.String(), cmp.Or(setup.Listen, net.JoinHostPort(host, cmp.Or(u.Port(), "443")))
	for _, root := range setup.SimulationRoots {
		if !certs.Simulated(root) {
			return nil, nil, credential, fmt.Errorf("certificate %q is not a simulator's root", certs.Name(root))
		}
	}
	if k, err = keys.Generate(setup.SimulationRoots); err != nil {
		return nil, nil, credential, err
	}
	if _, err := loadTPMTrust(setup.TPMTrust, k); err != nil {
		return nil, nil, credential, err
	}

	credential, text := newSecret(k, store.Secret{Role: store.Admin, CreatedAt: time.Now()})
	files = map[string][]byte{CredentialFile: []byte(text + "\n"), CAFile: certificatePEM(k.GatewayCA().Raw), NodeCAFile: certificatePEM(k.NodeCA().Raw)}
	files[LedgerKeyFile] = []byte(k.Ledger.String() + "\n")
	sources := setup.TPMTrust
	setup.TPMTrust = nil
	for i, source := range sources {
		name := fmt.Sprintf("tpm-trust-%d%s", i+1, filepath.Ext(source))
		if files[name], err = input.ReadFile(source); err != nil {
			return nil, nil, credential, err
		}
		setup.TPMTrust = append(setup.TPMTrust, name)
	}
	var config bytes.Buffer
	if err := template.Must(template.New("").Parse(configTemplate)).Execute(&config, setup); err != nil {
		return nil, nil, credential, err
	}
	files[ConfigFile] = config.Bytes()
	written := defaultConfig()
	positions, err := input.YAML(config.Bytes(), &written)
	if err == nil {
		err = written.check(positions)
	}
	if mistakes, ok := errors.AsType[input.Mistakes](err); ok {
		err = errors.New(mistakes[0].Message) // the file does not exist, so its lines mean nothing
	}
	return files, k, credential, err
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
