// Package metrics holds the gateway's Prometheus metrics. Every label takes its
// values from a fixed set, never from a client or a tenant.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/scopewire/scopewire/internal/fault"
)

const namespace = "scopewire"

var dropReasons = []string{
	"bad_subject", "unknown_caller", "stray_reply", "link_ended", "duplicate", "no_pool_member", "unmoderated", "copy_lost",
	"capture_invalid", "capture_too_large", "capture_overflow", "capture_unavailable", "capture_over_budget", "capture_repeat",
}

// Set is one gateway's metrics, in a registry of their own.
type Set struct {
	Connections, Subscriptions, Roots         prometheus.Gauge
	Published, Gaps                           prometheus.Counter
	Latency, CallTime                         prometheus.Histogram
	Logins, Closes, Refusals, Drops           *prometheus.CounterVec
	Pushes, Webhooks, Calls                   *prometheus.CounterVec
	Stored                                    *prometheus.GaugeVec
	StorageBudget, StorageLimit, RefusedRoots prometheus.Gauge
	StorageFailures                           prometheus.Gauge

	registry *prometheus.Registry
}

// New registers the metrics.
func New() *Set {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(registry)
	gauge := func(name, help string) prometheus.Gauge {
		return auto.NewGauge(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help})
	}
	counter := func(name, help string) prometheus.Counter {
		return auto.NewCounter(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help})
	}
	// Every value is shown at zero. Prometheus sees no growth in a series that begins at one.
	counters := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vec := auto.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, []string{label})
		for _, value := range values {
			vec.WithLabelValues(value)
		}
		return vec
	}
	var codes []string
	for _, code := range fault.Codes {
		codes = append(codes, string(code))
	}
	return &Set{
		registry:      registry,
		Connections:   gauge("connections", "Logged-in WebSocket connections."),
		Subscriptions: gauge("subscriptions", "Subscriptions and serves of those connections."),
		Roots:         gauge("active_roots", "Roots to which this gateway holds a NATS connection."),
		Published:     counter("messages_published_total", "Messages handed to NATS."),
		Gaps:          counter("gaps_total", "Gap notices sent to clients."),
		Latency: auto.NewHistogram(prometheus.HistogramOpts{
			Namespace: namespace, Name: "delivery_latency_seconds", Buckets: prometheus.ExponentialBuckets(0.0001, 3, 11),
			Help: "Time from a gateway taking a publish to this one queueing it for subscribers.",
		}),
		Logins:   counters("logins_total", "Logins, by result.", "result", append([]string{"ok"}, codes...)...),
		Closes:   counters("connections_closed_total", "Connections that the gateway closed, by reason.", "reason", codes...),
		Refusals: counters("frames_refused_total", "Error frames sent, by code.", "code", codes...),
		Drops:    counters("messages_dropped_total", "Messages from NATS that were not delivered, by reason.", "reason", dropReasons...),
		Pushes:   counters("account_pushes_total", "Account updates sent to NATS, by whether every node stored them.", "result", "complete", "partial"),
		Webhooks: counters("webhooks_total", "Webhook calls, by outcome.", "outcome", "delivered", "retried", "failed", "dropped"),
		Calls: auto.NewCounterVec(prometheus.CounterOpts{
			Namespace: namespace, Name: "api_calls_total", Help: "Calls of the HTTP API, by operation and result.",
		}, []string{"operation", "result"}),
		CallTime: auto.NewHistogram(prometheus.HistogramOpts{
			Namespace: namespace, Name: "api_call_seconds", Buckets: prometheus.ExponentialBuckets(0.001, 3, 10),
			Help: "Time to answer a call of the HTTP API, other than a probe or a profile.",
		}),
		Stored: auto.NewGaugeVec(prometheus.GaugeOpts{
			Namespace: namespace, Name: "storage_bytes", Help: "What the deployment stores in JetStream, for one replica, by kind.",
		}, []string{"kind"}),
		StorageBudget:   gauge("storage_budget_bytes", "The most that roots' data may take."),
		StorageLimit:    gauge("storage_limit_bytes", "The most that JetStream stores on the node with least room."),
		StorageFailures: gauge("storage_failures", "NATS nodes whose JetStream or replica of a stream has stopped, and streams that take no writes."),
		RefusedRoots:    gauge("storage_refused_roots", "Roots whose writes this gateway refused in the last minute, for the storage budget."),
	}
}

// Handler serves the metrics.
func (s *Set) Handler() http.Handler { return promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{}) }

// CountDeliveries reports total as the number of messages queued for clients.
func (s *Set) CountDeliveries(total func() float64) {
	promauto.With(s.registry).NewCounterFunc(prometheus.CounterOpts{
		Namespace: namespace, Name: "messages_delivered_total", Help: "Messages queued for clients.",
	}, total)
}

// Report adds a gauge that is read at each scrape.
func (s *Set) Report(name, help string, read func() int64) { s.report(name, help, nil, read) }

// ReportQueue adds the number of callers that wait for a turn in one of the queues that roots share.
func (s *Set) ReportQueue(queue string, waiting func() int64) {
	s.report("turns_waiting", "Callers that wait for their root's turn, by queue.", prometheus.Labels{"queue": queue}, waiting)
}

func (s *Set) report(name, help string, labels prometheus.Labels, read func() int64) {
	options := prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help, ConstLabels: labels}
	promauto.With(s.registry).NewGaugeFunc(options, func() float64 { return float64(read()) })
}
