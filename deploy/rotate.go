package deploy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/natsauth"
)

var (
	jwtText    = regexp.MustCompile(`eyJ[\w-]+\.[\w-]+\.[\w-]+`)
	configName = regexp.MustCompile(`^nats-\d+\.conf$`)
)

// RotateOperatorKey is the first of two steps that replace the operator signing
// key in a folder that Init wrote. It makes the nodes' files trust a new key
// beside the old, and puts the new one in gateway.keys. Restart the nodes, then
// the gateways, then call RetireOperatorKey. If interrupted, it may be run again.
func RotateOperatorKey(dir, identityKeyFile string) error {
	r, err := openRotation(dir, identityKeyFile)
	if err != nil {
		return err
	}
	next := newKey(nkeys.PrefixByteOperator)
	for _, node := range r.nodes {
		if node.system.Issuer != r.current.public {
			return errors.New("the last rotation is not finished: retire its old key first")
		}
		node.operator.SigningKeys.Add(next.public)
	}
	if err := r.saveNodes(); err != nil {
		return err
	}
	r.keys.OperatorSigningSeed = next.seed
	r.keys.Generation++
	return file{filepath.Join(dir, keysFile), encodeKeys(r.keys)}.replace()
}

// RetireOperatorKey makes the nodes' files trust only the signing key that is
// in gateway.keys. Once the nodes restart, they refuse accounts that gateways
// have not signed anew. If interrupted, it may be run again.
func RetireOperatorKey(dir, identityKeyFile string) error {
	r, err := openRotation(dir, identityKeyFile)
	if err != nil {
		return err
	}
	retired := false
	for _, node := range r.nodes {
		retired = retired || len(node.operator.SigningKeys) > 1
		node.operator.SigningKeys = jwt.StringList{r.current.public}
		// Signed only now, because nodes pass accounts to each other, and during
		// the first round of restarts some of them do not trust the new key yet.
		systemJWT, err := node.system.Encode(r.current)
		if err != nil {
			return fmt.Errorf("sign the system account: %w", err)
		}
		node.text = strings.ReplaceAll(node.text, node.systemJWT, systemJWT)
	}
	if !retired {
		return errors.New("the nodes' files trust one signing key only, so there is none to retire")
	}
	return r.saveNodes()
}

// rotation is a folder that Init wrote, read and checked whole before any change.
type rotation struct {
	identity, current key
	keys              *natsauth.Keys
	nodes             []*nodeFile
}

// nodeFile is a node's configuration. Only its JWTs change, so edits by hand are kept.
type nodeFile struct {
	path, text             string
	operatorJWT, systemJWT string
	operator               *jwt.OperatorClaims
	system                 *jwt.AccountClaims
}

func openRotation(dir, identityKeyFile string) (r *rotation, err error) {
	r = &rotation{}
	r.identity, err = readOperatorKey(identityKeyFile)
	if err != nil {
		return nil, err
	}
	r.keys, err = natsauth.ReadKeys(filepath.Join(dir, keysFile))
	if err != nil {
		return nil, err
	}
	r.current = must(parseKey([]byte(r.keys.OperatorSigningSeed)))
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !configName.MatchString(entry.Name()) {
			continue
		}
		node, err := readNodeFile(filepath.Join(dir, entry.Name()))
		switch {
		case err != nil:
			return nil, err
		case node.operator.Subject != r.identity.public:
			return nil, fmt.Errorf("%s is not the identity key of the operator in %s", identityKeyFile, node.path)
		case !node.operator.SigningKeys.Contains(r.current.public):
			return nil, fmt.Errorf("%s does not trust the signing key in %s", node.path, keysFile)
		}
		r.nodes = append(r.nodes, node)
	}
	if len(r.nodes) < max(r.keys.Nodes, 1) {
		return nil, fmt.Errorf("%s holds %d files named nats-N.conf, and rotation needs that of every node", dir, len(r.nodes))
	}
	return r, nil
}

func readNodeFile(path string) (*nodeFile, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	node := &nodeFile{path: path, text: string(text)}
	var tokens []string
	for line := range strings.Lines(node.text) {
		line = strings.TrimSpace(line)
		if !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "//") {
			tokens = append(tokens, jwtText.FindAllString(line, -1)...)
		}
	}
	for _, token := range tokens {
		if operator, err := jwt.DecodeOperatorClaims(token); err == nil {
			node.operatorJWT, node.operator = token, operator
		}
	}
	for _, token := range tokens {
		if account, err := jwt.DecodeAccountClaims(token); err == nil && node.operator != nil && account.Subject == node.operator.SystemAccount {
			node.systemJWT, node.system = token, account
		}
	}
	if node.system == nil {
		return nil, fmt.Errorf("%s lacks the JWTs of the operator and its system account", path)
	}
	return node, nil
}

func (r *rotation) saveNodes() error {
	for _, node := range r.nodes {
		operatorJWT, err := node.operator.Encode(r.identity)
		if err != nil {
			return fmt.Errorf("sign the operator: %w", err)
		}
		text := strings.ReplaceAll(node.text, node.operatorJWT, operatorJWT)
		if err := (file{node.path, []byte(text)}).replace(); err != nil {
			return err
		}
	}
	return nil
}
