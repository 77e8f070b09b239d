// Command scopewire runs and administers a multi-tenant realtime gateway on NATS.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// version is set by the linker in a release.
var version string

// cli lists the commands. Each has a file of its own, and a Run method that may
// take a context.Context, which a signal cancels, and *streams.
type cli struct {
	Version kong.VersionFlag `env:"-" help:"Print the version."`

	Project    projectCommand    `cmd:"" help:"Manage projects."`
	Scope      scopeCommand      `cmd:"" help:"Manage a project's tenants."`
	Actor      actorCommand      `cmd:"" help:"Manage declared actors."`
	Room       roomCommand       `cmd:"" help:"Manage an app's rooms."`
	Key        keyCommand        `cmd:"" help:"Manage API keys."`
	Token      tokenCommand      `cmd:"" help:"Mint a token and print it."`
	Revoke     revokeCommand     `cmd:"" help:"End minted tokens, or ban an actor."`
	Ban        banCommand        `cmd:"" help:"List and lift bans."`
	Grant      grantCommand      `cmd:"" help:"Give and take live grants."`
	Connection connectionCommand `cmd:"" help:"List and close a root's connections."`
	Job        jobCommand        `cmd:"" help:"List the jobs that never succeeded."`
	Erase      eraseCommand      `cmd:"" help:"Erase stored messages."`
	Webhook    webhookCommand    `cmd:"" help:"Send failed webhook calls again."`
	Usage      usageCommand      `cmd:"" help:"Show each root's usage, by the hour."`
	Export     exportCommand     `cmd:"" help:"Offer streams and services to other roots."`
	Import     importCommand     `cmd:"" help:"Accept what other roots offer."`
	Collector  collectorCommand  `cmd:"" help:"Copy every scope's traffic into one root."`
	Claims     claimsCommand     `cmd:"" help:"List and release topic claims."`
	Explain    explainCommand    `cmd:"" help:"Say whether an actor may use an address, and why."`
	Audit      auditCommand      `cmd:"" help:"Show who changed what."`
	Storage    storageCommand    `cmd:"" help:"Show what is stored, by kind and by root."`
	Backup     backupCommand     `cmd:"" help:"Write all control state to a file, and with --with-data tenants' data too."`
	Restore    restoreCommand    `cmd:"" help:"Load a backup into a fresh deployment."`

	Demo       demoCommand       `cmd:"" help:"Run a gateway with two sample tenants, and show them kept apart."`
	Serve      serveCommand      `cmd:"" help:"Run the gateway."`
	Doorkeeper doorkeeperCommand `cmd:"" help:"Pass tenants' direct clients on to a cluster, and keep them from stalling it."`
	Check      checkCommand      `cmd:"" help:"Check a project document or auth file, and print each actor's root and grants."`

	Init              initCommand         `cmd:"" help:"Write the keys and NATS configuration of a cluster."`
	RotateOperatorKey rotateCommand       `cmd:"" help:"Replace the operator signing key and the system user."`
	RotateSecret      rotateSecretCommand `cmd:"" help:"Replace the secret in gateway.keys, in three steps."`
	Health            healthCommand       `cmd:"" help:"Exit with 0 if a gateway is ready for clients."`

	Pub     pubCommand     `cmd:"" help:"Publish a message."`
	Sub     subCommand     `cmd:"" help:"Print the messages on an address."`
	Request requestCommand `cmd:"" help:"Call a service and print its answer."`
}

// streams are a command's standard input and outputs.
type streams struct {
	stdin          io.Reader
	stdout, stderr io.Writer
}

// usageError marks an error from Run as wrong usage.
type usageError struct{ error }

func main() {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(exitFailed)
	}()
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run carries out a command line and returns its exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	answered := false // by --help or --version
	commands, env := &cli{}, newEnvironment(hideSecrets(stderr, args))
	stderr = env.hider
	parser := kong.Must(commands,
		kong.Name("scopewire"),
		kong.Description("A multi-tenant realtime gateway on NATS."),
		kong.DefaultEnvars("SCOPEWIRE"),
		kong.Resolvers(kong.ResolverFunc(env.resolve)),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(readDuration)),
		kong.Vars{"version": "scopewire " + buildVersion()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.Writers(stdout, stderr),
		kong.Exit(func(int) { answered = true }),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(env, &streams{stdin: stdin, stdout: stdout, stderr: stderr}),
	)
	env.takeOver(parser.Model.Node)
	if len(args) == 0 {
		parser.Stdout = stderr
		_, _ = parser.Parse([]string{"--help"}) // its error says only that there is no command
		return exitUsage
	}
	command, err := parser.Parse(args)
	if answered {
		return exitDone
	}
	if failed, ok := errors.AsType[*kong.ParseError](err); ok {
		command = failed.Context
	}
	env.checkNames(command)
	env.checkSecrets(command)
	for _, warning := range env.warnings {
		if err == nil && command.Command() == "serve" {
			commands.Serve.logger(stderr).Warn("settings", "warning", warning)
		} else {
			fmt.Fprintln(stderr, "scopewire: warning:", warning)
		}
	}
	if err != nil {
		return report(stderr, env.nameVariables(usageError{withoutValues(err, args)}))
	}
	return report(stderr, env.nameVariables(command.Run()))
}

// report prints a command's error, if any, and returns the exit status for it.
func report(stderr io.Writer, err error) int {
	if err == nil {
		return exitDone
	}
	fmt.Fprintf(stderr, "scopewire: %v\n", err)
	if errors.As(err, &usageError{}) {
		fmt.Fprintln(stderr, "Add --help to see the usage.")
		return exitUsage
	}
	return exitFailed
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
