# Prometheus alert rules for the output of `mongo-locked metrics`. They are explained in guides/operate-jobs.md.
groups:
  - name: mongo-locked
    rules:
      - alert: JobFailing
        # With the default retry delays, a tick has had its three attempts by then.
        expr: max by (name) (mongo_locked_job_state{state="failing"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The job {{ $labels.name }} is failing"
          description: "`mongo-locked jobs` shows its error."

      - alert: JobOverdue
        expr: max by (name) (mongo_locked_job_state{state="overdue"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The job {{ $labels.name }} is overdue"
          description: "No process has started its tick, or a run has outlasted the next one."

      - alert: JobMetricsMissing
        # Without this one, a broken export would silence the other two.
        expr: absent(mongo_locked_jobs > 0)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Nothing is known of the jobs"
          description: "`mongo-locked metrics` has failed, is not being run, or looks where there are no jobs."
