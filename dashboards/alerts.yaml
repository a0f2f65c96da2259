# Prometheus alert rules. For the Prometheus Operator, this is the spec of a PrometheusRule.
groups:
  - name: outfitter
    rules:
      - alert: OutfitterHasNoLeader
        expr: absent(outfitter_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Outfitter replica leads, so no cluster gets its addons."
          runbook: "Read `kubectl -n outfitter-system logs deploy/outfitter`, and check the Lease outfitter and that Prometheus scrapes the Pods."
      - alert: OutfitterLeaderNotReady
        expr: max(outfitter_leader - outfitter_ready) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The leading Outfitter replica cannot finish listing the management cluster, so clusters may get no addons."
          runbook: "The log's `cannot watch` lines name the kind and the cause, such as a missing permission or a throttled list."
      - alert: OutfitterSetFailing
        expr: max by (set_namespace, set, reason) (outfitter_set_status{reason=~"ApplyFailed|ClusterMatchFailed|Conflict|HookFailed|NotListed|NotPermitted|RenderFailed|RetrievingResourceFailed|SourceInvalid|Unhealthy|WrongSecretType"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Set {{ $labels.set_namespace }}/{{ $labels.set }} fails with {{ $labels.reason }}."
          runbook: "`outfitter status -n {{ $labels.set_namespace }}` names the cluster, source and object."
      - alert: OutfitterFetchFailing
        expr: max by (set_namespace, set) (outfitter_set_fetch{reason!="Fetched"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A source of {{ $labels.set_namespace }}/{{ $labels.set }} cannot be fetched, so the set gets no new version."
          runbook: "`kubectl describe addonset {{ $labels.set }} -n {{ $labels.set_namespace }}` gives the source and the cause in the Fetched condition. What is stored stays in force."
      - alert: OutfitterRolloutStalled
        expr: max by (set_namespace, set, phase) (outfitter_set_rollout{phase=~"held|halted|rolled_back"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.set_namespace }}/{{ $labels.set }} has stopped: {{ $labels.phase }}."
          runbook: "`outfitter history {{ $labels.set }} -n {{ $labels.set_namespace }}` gives the cause. Change the sources, or run `outfitter retry`. A held rollout has a stage with no healthy cluster."
      - alert: OutfitterRolloutMakesNoProgress
        expr: max by (set_namespace, set) (outfitter_set_rollout{phase="rolling"}) == 1 and on (set_namespace, set) changes(outfitter_set_clusters{kind="AddonSet", state="applied"}[30m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No further cluster has become ready in the rollout of {{ $labels.set_namespace }}/{{ $labels.set }}."
          runbook: "`outfitter status -n {{ $labels.set_namespace }} --set {{ $labels.set }}` says what each cluster waits for; often it is a dependency."
      - alert: OutfitterRolloutWaitsTooLong
        expr: max by (set_namespace, set, phase) (outfitter_set_rollout{phase=~"awaiting_gate|awaiting_promotion"}) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.set_namespace }}/{{ $labels.set }} has been {{ $labels.phase }} for hours."
          runbook: "`outfitter status -n {{ $labels.set_namespace }} --set {{ $labels.set }}` says what would let it go on."
      - alert: OutfitterWindowNeverOpens
        expr: max by (set_namespace, set) (outfitter_set_status{reason="OutsideWindow"}) == 1
        for: 8d
        labels: {severity: warning}
        annotations:
          summary: "Clusters of {{ $labels.set_namespace }}/{{ $labels.set }} have waited for a window for over a week."
          runbook: "`outfitter status -n {{ $labels.set_namespace }} --set {{ $labels.set }}` names them, and any windows that never meet."
      - alert: OutfitterPauseForgotten
        expr: max by (set_namespace, set, cluster, object) (outfitter_set_paused or outfitter_set_status{reason=~"Suspended|Paused"}) == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.set_namespace }}/{{ $labels.set }}, or a cluster or object of it, has been paused for a day."
          runbook: "The alert's labels name it. Remove the annotation outfitter.dev/paused, or run `outfitter resume`."
      - alert: OutfitterRepeatedDrift
        expr: sum by (set_namespace, set) (increase(outfitter_set_drift_repairs_total[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects of {{ $labels.set_namespace }}/{{ $labels.set }} keep being changed and put back."
          runbook: "The set's DriftRepaired Events name the object and the field manager. Stop that, or list the field under spec.ignore."
      - alert: OutfitterApprovalWaiting
        expr: max by (set_namespace, set) (outfitter_set_status{reason="RemovalNeedsApproval"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The withdrawal of {{ $labels.set_namespace }}/{{ $labels.set }} from clusters waits for approval."
          runbook: "If it is meant, run `outfitter approve {{ $labels.set }} -n {{ $labels.set_namespace }}`; else restore the selector, the labels or the sources."
      - alert: OutfitterClustersUnreachable
        expr: sum(outfitter_clusters{state="unreachable"}) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Some clusters have addons due and cannot be reached."
          runbook: "`outfitter status -A` names them. A cluster that is still being created is among them; else check its kubeconfig Secret and network."
      - alert: OutfitterConfigsUnreachable
        expr: sum(outfitter_provider_configs{state="unreachable"}) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Some ProviderConfigs do not reach their cluster."
          runbook: "`kubectl describe` on the config gives the cause in its Ready condition."
      - alert: OutfitterObjectsNotSynced
        expr: sum(outfitter_objects{condition="Synced", status="False"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some Objects cannot be brought in step with their targets."
          runbook: "`outfitter status -A` gives each Object's cause."
      - alert: OutfitterFightsAnotherController
        expr: sum(rate(outfitter_drift_repairs_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Targets are being changed and put back all the time."
          runbook: "Find the Objects with UpdatedExternalResource Events, and take the disputed field out of their manifests."
      - alert: OutfitterFallsBehind
        expr: max by (queue) (outfitter_queue_depth) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue {{ $labels.queue }} does not drain."
          runbook: "Look at request latency and CPU on the daemon's dashboard; for Objects, raise --max-reconcile-rate or --poll."
      - alert: OutfitterHubRefuses
        expr: sum(rate(outfitter_hub_requests_total{code=~"401|403|429|5..|none"}[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The management cluster keeps refusing or not answering the daemon."
          runbook: "For 403, the log and the Object's Synced message give the rule to add; else check the API server and its webhooks."
