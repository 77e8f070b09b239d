package api

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"

	"github.com/scopewire/scopewire/internal/fault"
)

// profile serves what net/http/pprof does. Importing that package would publish
// the profiles, without a key, on the default mux of any program that embeds us.
func (c *call) profile() (err error) {
	var out bytes.Buffer
	contentType := "application/octet-stream"
	debug, _ := strconv.Atoi(c.query("debug")) // anything else asks for the binary form
	switch name := c.param("profile"); {
	case name == "":
		debug = 1
		fmt.Fprintln(&out, "profile\ntrace")
		for _, p := range pprof.Profiles() {
			fmt.Fprintln(&out, p.Name())
		}
	case name == "profile":
		err = c.sample(&out, pprof.StartCPUProfile, pprof.StopCPUProfile, "30")
	case name == "trace":
		err = c.sample(&out, trace.Start, trace.Stop, "1")
	case pprof.Lookup(name) == nil:
		err = fault.New(fault.NotFound, "there is no such profile: GET /debug/pprof/ lists them")
	default:
		err = pprof.Lookup(name).WriteTo(&out, debug)
	}
	if debug > 0 {
		contentType = "text/plain; charset=utf-8"
	}
	if err == nil {
		writeBody(c.w, http.StatusOK, contentType, out.Bytes())
	}
	return err
}

func (c *call) sample(out io.Writer, start func(io.Writer) error, stop func(), usualSeconds string) error {
	const mostSeconds = 120
	seconds, err := strconv.Atoi(cmp.Or(c.query("seconds"), usualSeconds))
	if err != nil || seconds < 1 || seconds > mostSeconds {
		return fault.New(fault.InvalidRequest, "seconds: give a whole number from 1 to %d", mostSeconds)
	}
	if start(out) != nil {
		return fault.New(fault.Conflict, "another profile of this kind is being taken: wait for it")
	}
	defer stop()
	select {
	case <-time.After(time.Duration(seconds) * time.Second):
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}
