apiVersion: v2
name: penstock
description: A rate-limit decision service for Envoy
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [rate-limit, envoy, redis]
