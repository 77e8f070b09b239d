package claims_test

import (
	"fmt"

	"github.com/scopewire/scopewire/gateway/claims"
)

func Example() {
	var registry claims.Registry
	for _, req := range []claims.Request{
		{Prefix: "flowpad", Owner: "flowpad/root"},
		{Prefix: "flowpad.tree", Owner: "flowpad/tree", DelegatedBy: "flowpad/root"},
		{Prefix: "flowpad.tree", Owner: "flowpad/canvas"},
	} {
		if _, err := registry.Claim(req); err != nil {
			fmt.Println(err)
		}
	}
	claim, _ := registry.Lookup("flowpad/tree/$inbox")
	fmt.Println(claim.Owner, claim.Rights)
	// Output:
	// claim_denied: "flowpad.tree" is held by "flowpad/tree"
	// flowpad/tree read,write,invoke,emit
}
