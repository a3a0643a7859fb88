// Command collector runs the OpenTelemetry Collector's OTLP receiver at an address, and prints each
// log record that it receives as a line of JSON. It is a module of its own, so that the Collector's
// dependencies do not affect the product's dependency versions.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
)

func main() {
	ctx := context.Background()
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	protocols := map[string]any{"http": map[string]any{"endpoint": os.Args[1]}}
	exitOnError(confmap.NewFromStringMap(map[string]any{"protocols": protocols}).Unmarshal(config))
	printer, err := consumer.NewLogs(printLogs)
	exitOnError(err)
	settings := receiver.Settings{
		ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings(),
	}
	logs, err := factory.CreateLogs(ctx, settings, config, printer)
	exitOnError(err)
	exitOnError(logs.Start(ctx, componenttest.NewNopHost()))
	select {}
}

func printLogs(_ context.Context, logs plog.Logs) error {
	for _, resource := range logs.ResourceLogs().All() {
		for _, scope := range resource.ScopeLogs().All() {
			for _, record := range scope.LogRecords().All() {
				exitOnError(json.NewEncoder(os.Stdout).Encode(map[string]any{
					"Resource": resource.Resource().Attributes().AsRaw(), "Attributes": record.Attributes().AsRaw(),
					"Body":  record.Body().AsString(),
					"Event": record.EventName(), "Trace": record.TraceID().String(),
					"Time": record.Timestamp().AsTime(),
				}))
			}
		}
	}
	return nil
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
