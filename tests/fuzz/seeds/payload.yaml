%YAML 1.1
--- # The corners of YAML, for the fuzzer to start from.
kind: List
items:
- &base {kind: A, apiVersion: a/v1, n: [0644, 0x1F, 1_000, 1e3, -.5, yes, ~, 12:30, 2001-01-01], s: "é\n"}
- <<: [*base]
  ? key
  : !!binary aGk=
  text: >-
    folded
  kept: |+2
     literal
  on: !!str 'it''s'
...
---
{"kind": "B", "metadata": {"name": "b"}}
