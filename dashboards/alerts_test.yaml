# For `promtool test rules`. Each series is healthy for 10 minutes and then is not.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'outfitter_leader', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: OutfitterHasNoLeader, eval_time: 13m, exp_alerts: []}
      - alertname: OutfitterHasNoLeader
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No Outfitter replica leads, so no cluster gets its addons."
              runbook: "Read `kubectl -n outfitter-system logs deploy/outfitter`, and check the Lease outfitter and that Prometheus scrapes the Pods."
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_status{set_namespace="prod", set="cni", reason="ApplyFailed"}', values: _x10 1x30}
    alert_rule_test:
      - {alertname: OutfitterSetFailing, eval_time: 18m, exp_alerts: []}
      - alertname: OutfitterSetFailing
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni, reason: ApplyFailed}
            exp_annotations:
              summary: "Set prod/cni fails with ApplyFailed."
              runbook: "`outfitter status -n prod` names the cluster, source and object."
  - interval: 1m
    input_series:
      - {series: 'outfitter_clusters{state="unreachable"}', values: 0x10 3x30}
    alert_rule_test:
      - {alertname: OutfitterClustersUnreachable, eval_time: 28m, exp_alerts: []}
      - alertname: OutfitterClustersUnreachable
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Some clusters have addons due and cannot be reached."
              runbook: "`outfitter status -A` names them. A cluster that is still being created is among them; else check its kubeconfig Secret and network."
  - interval: 1m
    input_series:
      - {series: 'outfitter_provider_configs{state="unreachable"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: OutfitterConfigsUnreachable, eval_time: 28m, exp_alerts: []}
      - alertname: OutfitterConfigsUnreachable
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Some ProviderConfigs do not reach their cluster."
              runbook: "`kubectl describe` on the config gives the cause in its Ready condition."
  - interval: 1m
    input_series:
      - {series: 'outfitter_objects{condition="Synced", status="False"}', values: 0x10 2x30}
    alert_rule_test:
      - {alertname: OutfitterObjectsNotSynced, eval_time: 23m, exp_alerts: []}
      - alertname: OutfitterObjectsNotSynced
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Some Objects cannot be brought in step with their targets."
              runbook: "`outfitter status -A` gives each Object's cause."
  - interval: 1m
    input_series:
      - {series: 'outfitter_drift_repairs_total', values: 0x10 60+60x30}
    alert_rule_test:
      - {alertname: OutfitterFightsAnotherController, eval_time: 23m, exp_alerts: []}
      - alertname: OutfitterFightsAnotherController
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Targets are being changed and put back all the time."
              runbook: "Find the Objects with UpdatedExternalResource Events, and take the disputed field out of their manifests."
  - interval: 1m
    input_series:
      - {series: 'outfitter_queue_depth{queue="objects"}', values: 5x10 900x30}
    alert_rule_test:
      - {alertname: OutfitterFallsBehind, eval_time: 23m, exp_alerts: []}
      - alertname: OutfitterFallsBehind
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, queue: objects}
            exp_annotations:
              summary: "The queue objects does not drain."
              runbook: "Look at request latency and CPU on the daemon's dashboard; for Objects, raise --max-reconcile-rate or --poll."
  - interval: 1m
    input_series:
      - {series: 'outfitter_hub_requests_total{code="403"}', values: 0x10 30+30x30}
    alert_rule_test:
      - {alertname: OutfitterHubRefuses, eval_time: 23m, exp_alerts: []}
      - alertname: OutfitterHubRefuses
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The management cluster keeps refusing or not answering the daemon."
              runbook: "For 403, the log and the Object's Synced message give the rule to add; else check the API server and its webhooks."
