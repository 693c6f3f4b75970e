# Alerting rules for gateways that are scraped under the job name `spanward`. docs/operate/alerts.md explains each.
# Each runbook_url leads to the console of the gateway that was scraped. Replace its start if people reach it otherwise.
groups:
  - name: spanward-side-effects
    rules:
      - alert: SpanwardOrphanedSideEffects
        expr: orphaned_side_effect_count > 0
        labels: {severity: medium}
        annotations:
          summary: "Failed runs or abandoned branches left {{ $value }} effects behind in the last hour."
          description: Find the runs with `spanward traces --reason orphaned_effect`, and undo or accept each effect.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardorphanedsideeffects"

      - alert: SpanwardRollbacksFailing
        expr: rollback_failure_rate > 0.05
        labels: {severity: medium}
        annotations:
          summary: "{{ $value | humanizePercentage }} of rollbacks failed in the last hour."
          description: Find the undo that fails with `spanward traces --reason failed_rollback`, mend it and retry.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardrollbacksfailing"

      - alert: SpanwardBranchCleanupSkipped
        expr: branch_switch_without_cleanup_rate > 0.10
        labels: {severity: medium}
        annotations:
          summary: "{{ $value | humanizePercentage }} of abandoned branches left an effect in the last hour."
          description: Find the tools that those branches call, and give each an undo.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardbranchcleanupskipped"

      - alert: SpanwardBranchLeftEffects
        expr: increase(spanward_findings_total{name="branch_without_cleanup"}[15m]) > 0
        labels: {severity: high}
        annotations:
          summary: A branch was abandoned with effects that were not reversed.
          description: Find the run with `spanward traces --reason branch_without_cleanup`, and undo what stands.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardbranchlefteffects"

      - alert: SpanwardStrandedAction
        expr: increase(spanward_findings_total{name="stranded_action"}[15m]) > 0
        labels: {severity: high}
        annotations:
          summary: An irreversible action stands in a run or branch that was given up.
          description: Find the run with `spanward traces --reason stranded_action`, and tell whoever it touched.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardstrandedaction"

      - alert: SpanwardEscalation
        expr: increase(spanward_escalations_total[15m]) > 0
        labels: {severity: high}
        annotations:
          summary: A run needs a person.
          description: List what is half done with `spanward-guard escalations`, and settle it.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#a-run-needs-a-person"

  - name: spanward-breaker
    rules:
      - alert: SpanwardBreakerTripped
        expr: increase(spanward_trips_total{mode="enforce", rule!="manual"}[15m]) > 0
        labels: {severity: medium}
        annotations:
          summary: "The breaker stopped runs by the rule {{ $labels.rule }}."
          description: Find them with `spanward traces --reason breaker`; mend the loop, or raise the budget.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#a-run-was-stopped"

      - alert: SpanwardAbortUnheard
        expr: increase(spanward_unheard_aborts_total[15m]) > 0
        labels: {severity: high}
        annotations:
          summary: The breaker tripped, and the agent never heard.
          description: Nothing stopped that run. Check that the agent has the guard, and reaches this gateway.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardabortunheard"

  - name: spanward-gateway
    rules:
      - alert: SpanwardDown
        expr: up{job="spanward"} == 0 or absent(up{job="spanward"})
        for: 2m
        labels: {severity: high}
        annotations:
          summary: A gateway cannot be scraped, or the job `spanward` has no target.
          description: Budgets may be unenforced. Read its log and start it; if it runs, check the scrape's token.
          runbook_url: 'http://{{ or $labels.instance "127.0.0.1:4319" }}/docs/alerts#spanwarddown'

      - alert: SpanwardPushingBack
        expr: avg_over_time(spanward_pushing_back[5m]) > 0.2
        labels: {severity: high}
        annotations:
          summary: The gateway is refusing telemetry for lack of room.
          description: Agents drop what is refused. /readyz and the log name the bound; make room or raise it.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardpushingback"

      - alert: SpanwardDestinationDown
        expr: spanward_destination_up == 0
        for: 5m
        labels: {severity: medium}
        annotations:
          summary: "{{ $labels.destination }} has taken nothing for five minutes."
          description: Its data waits on disk. The gateway's log says why; bring it back or correct its address.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwarddestinationdown"

      - alert: SpanwardSpansRejected
        expr: increase(spanward_spans_rejected_total[15m]) > 0
        labels: {severity: medium}
        annotations:
          summary: "{{ $labels.destination }} refused spans."
          description: See why with `spanward rejected`, mend that, and resend them.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardspansrejected"

      - alert: SpanwardSpansDropped
        expr: increase(spanward_spans_dropped_total[15m]) > 0
        labels: {severity: high}
        annotations:
          summary: "Spans for {{ $labels.destination }} were dropped."
          description: Unless they were erased on purpose, bring the destination back or raise its max_backlog.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardspansdropped"

      - alert: SpanwardWebhookStuck
        expr: spanward_backlog_bytes{destination=~"alerts/.+"} > 0
        for: 10m
        labels: {severity: high}
        annotations:
          summary: "Messages for {{ $labels.destination }} are waiting or were refused."
          description: People are missing alerts. See `spanward rejected`, and try `spanward check --send-test-alert`.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardwebhookstuck"

      - alert: SpanwardSpoolTight
        expr: increase(spanward_payloads_given_up_total[15m]) > 0
        labels: {severity: low}
        annotations:
          summary: The spool is giving up the payloads of settled runs to make room.
          description: Raise limits.disk, free the disk or shorten sampling.late_window, before it pushes back.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardspooltight"

      - alert: SpanwardScrubberRestarting
        expr: increase(spanward_scrubber_restarts_total[15m]) > 0
        labels: {severity: medium}
        annotations:
          summary: The scrubber's process died.
          description: Exports wait while it restarts. Check the log, and whether it ran out of memory.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardscrubberrestarting"

      - alert: SpanwardProxyGaps
        expr: increase(spanward_proxy_gaps_total[15m]) > 0
        labels: {severity: medium}
        annotations:
          summary: The proxy let model calls through that it could not check, tie to a run or store.
          description: Budgets may not hold for them. The label gap says which it was.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardproxygaps"

      - alert: SpanwardPolicyRefused
        expr: increase(spanward_policy_reloads_total{outcome="refused"}[15m]) > 0
        labels: {severity: medium}
        annotations:
          summary: A new policy was refused, and the old one is still in force.
          description: Mend the mistakes that `spanward check` lists, since the gateway would not start on that file.
          runbook_url: "http://{{ $labels.instance }}/docs/alerts#spanwardpolicyrefused"
