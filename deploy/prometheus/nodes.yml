# Every node's agent, as HOST:9477. Prometheus reads this file again whenever it changes.
- targets:
    - agent:9477
