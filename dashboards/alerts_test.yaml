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
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_rollout{set_namespace="prod", set="cni", phase="halted"}', values: _x10 1x30}
    alert_rule_test:
      - {alertname: OutfitterRolloutStalled, eval_time: 18m, exp_alerts: []}
      - alertname: OutfitterRolloutStalled
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni, phase: halted}
            exp_annotations:
              summary: "The rollout of prod/cni has stopped: halted."
              runbook: "`outfitter history cni -n prod` gives the cause. Change the sources, or run `outfitter retry`. A held rollout has a stage with no healthy cluster."
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_rollout{set_namespace="prod", set="cni", phase="rolling"}', values: 1x90}
      - {series: 'outfitter_set_clusters{kind="AddonSet", set_namespace="prod", set="cni", state="applied"}', values: 0+1x20 20x70}
    alert_rule_test:
      - {alertname: OutfitterRolloutMakesNoProgress, eval_time: 70m, exp_alerts: []}
      - alertname: OutfitterRolloutMakesNoProgress
        eval_time: 89m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni}
            exp_annotations:
              summary: "No further cluster has become ready in the rollout of prod/cni."
              runbook: "`outfitter status -n prod --set cni` says what each cluster waits for; often it is a dependency."
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_drift_repairs_total{set_namespace="prod", set="cni"}', values: 0x10 0+2x40}
    alert_rule_test:
      - {alertname: OutfitterRepeatedDrift, eval_time: 25m, exp_alerts: []}
      - alertname: OutfitterRepeatedDrift
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni}
            exp_annotations:
              summary: "Objects of prod/cni keep being changed and put back."
              runbook: "The set's DriftRepaired Events name the object and the field manager. Stop that, or list the field under spec.ignore."
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_status{set_namespace="prod", set="cni", reason="RemovalNeedsApproval"}', values: _x10 1x30}
    alert_rule_test:
      - {alertname: OutfitterApprovalWaiting, eval_time: 13m, exp_alerts: []}
      - alertname: OutfitterApprovalWaiting
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni}
            exp_annotations:
              summary: "The withdrawal of prod/cni from clusters waits for approval."
              runbook: "If it is meant, run `outfitter approve cni -n prod`; else restore the selector, the labels or the sources."
  - interval: 1m
    input_series:
      - {series: 'outfitter_leader{pod="a"}', values: 1x10 _x30}
      - {series: 'outfitter_ready{pod="a"}', values: 1x10 _x30}
      - {series: 'outfitter_leader{pod="b"}', values: 0x10 1x30}
      - {series: 'outfitter_ready{pod="b"}', values: 0x41}
    alert_rule_test:
      - {alertname: OutfitterLeaderNotReady, eval_time: 18m, exp_alerts: []}
      - alertname: OutfitterLeaderNotReady
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The leading Outfitter replica cannot finish listing the management cluster, so clusters may get no addons."
              runbook: "The log's `cannot watch` lines name the kind and the cause, such as a missing permission or a throttled list."
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_fetch{set_namespace="prod", set="dns", reason="Fetched"}', values: 1x50}
      - {series: 'outfitter_set_fetch{set_namespace="prod", set="cni", reason="Unavailable"}', values: _x10 1x40}
    alert_rule_test:
      - {alertname: OutfitterFetchFailing, eval_time: 35m, exp_alerts: []}
      - alertname: OutfitterFetchFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni}
            exp_annotations:
              summary: "A source of prod/cni cannot be fetched, so the set gets no new version."
              runbook: "`kubectl describe addonset cni -n prod` gives the source and the cause in the Fetched condition. What is stored stays in force."
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_rollout{set_namespace="prod", set="cni", phase="awaiting_gate"}', values: _x10 1x260}
    alert_rule_test:
      - {alertname: OutfitterRolloutWaitsTooLong, eval_time: 240m, exp_alerts: []}
      - alertname: OutfitterRolloutWaitsTooLong
        eval_time: 260m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni, phase: awaiting_gate}
            exp_annotations:
              summary: "The rollout of prod/cni has been awaiting_gate for hours."
              runbook: "`outfitter status -n prod --set cni` says what would let it go on."
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_status{set_namespace="prod", set="cni", reason="OutsideWindow"}', values: _x10 1x11540}
    alert_rule_test:
      - {alertname: OutfitterWindowNeverOpens, eval_time: 10080m, exp_alerts: []}
      - alertname: OutfitterWindowNeverOpens
        eval_time: 11540m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni}
            exp_annotations:
              summary: "Clusters of prod/cni have waited for a window for over a week."
              runbook: "`outfitter status -n prod --set cni` names them, and any windows that never meet."
  - interval: 1m
    input_series:
      - {series: 'outfitter_set_paused{set_namespace="prod", set="cni", cluster="east"}', values: _x10 1x1460}
    alert_rule_test:
      - {alertname: OutfitterPauseForgotten, eval_time: 1440m, exp_alerts: []}
      - alertname: OutfitterPauseForgotten
        eval_time: 1460m
        exp_alerts:
          - exp_labels: {severity: warning, set_namespace: prod, set: cni, cluster: east}
            exp_annotations:
              summary: "prod/cni, or a cluster or object of it, has been paused for a day."
              runbook: "The alert's labels name it. Remove the annotation outfitter.dev/paused, or run `outfitter resume`."
