# Moves deploy/envoy/envoy.yaml from one machine's loopback to the containers of compose.yaml.
s/127.0.0.1, port_value: 10000/0.0.0.0, port_value: 10000/
s/127.0.0.1, port_value: 8081/penstock, port_value: 8081/
s/127.0.0.1, port_value: 9000/backend, port_value: 9000/
