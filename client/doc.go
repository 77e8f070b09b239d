// Package client talks to a Scopewire gateway: [Connect] opens a realtime
// connection, and [NewAPI] calls the HTTP API, for example to mint tokens.
//
// A [Client] renews its token, reconnects, and restores its subscriptions,
// services and presence by itself. It says so when that was not seamless:
// [Subscription.Next] returns [ErrGap], and a [Claim] ends.
//
// Whatever the gateway refuses is an [*Error]. Test its code with errors.Is.
package client
