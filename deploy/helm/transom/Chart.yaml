apiVersion: v2
name: transom
description: An agent on every node, for one-sided communication over InfiniBand and RoCE
type: application
version: 0.1.0
appVersion: 0.1.0
# Indexed Jobs became stable here.
kubeVersion: ">=1.24.0-0"
