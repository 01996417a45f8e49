apiVersion: v2
name: attestgate
description: Attestation gateways on PostgreSQL, and an agent on each inference node
version: 0.1.0
kubeVersion: ">=1.30.0-0"
