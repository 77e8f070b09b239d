package nodes

import (
	"context"
	"errors"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/natsauth"
)

// servicesRevision must grow whenever serviceAccounts changes.
const servicesRevision = 1

// serviceAccounts returns the JWTs of the control and store accounts. Every
// gateway signs the same bytes, so that neither account is updated in normal
// operation: an update would fail JetStream calls in flight.
func (c *Cluster) serviceAccounts() ([]*state.Account, error) {
	control := natsauth.Account{Name: "scopewire-control", Signers: []string{natsauth.GatewaySigner}, MaxConnections: -1, JetStream: true}
	store := control
	store.Name = "scopewire-store"
	store.Exports = []natsauth.Export{
		{Subject: state.Capture + ".*.>", Service: true, Public: true, AccountToken: 2},
		{Subject: state.Idle + ".*", Public: true},
	}
	issuedAt := int64(c.keys.Generation)*1000 + servicesRevision
	controlJWT, controlErr := c.keys.SignAccount(c.keys.ControlSecret(), &control, issuedAt)
	storeJWT, storeErr := c.keys.SignAccount(c.keys.StoreSecret(), &store, issuedAt)
	return []*state.Account{
		{Account: c.keys.ControlSecret().Account(), JWT: controlJWT},
		{Account: c.keys.StoreSecret().Account(), JWT: storeJWT},
	}, errors.Join(controlErr, storeErr)
}

// pushServiceAccounts gives each node the newest version that any has, ours included.
func (c *Cluster) pushServiceAccounts(ctx context.Context) error {
	accounts, err := c.serviceAccounts()
	if err != nil {
		return err
	}
	for _, account := range accounts {
		held, err := c.lookup(ctx, account.Account)
		if err != nil {
			return err
		}
		newest, _ := newestAccount(append([]string{account.JWT}, held...))
		if !c.agrees(held, newest) {
			if _, err := c.push(ctx, newest); err != nil {
				return err
			}
		}
	}
	return nil
}
