"""What surrounds every gRPC call: its key, admission, memory, cancellation and status."""
