# `prefect deploy --all` registers these, and `unsal deploy` the same ones without a checkout.
# See docs/how-to/deployments.md.
name: unsal

# Nothing is fetched: a worker runs the unsal that is installed beside it, in an empty directory.
pull: []

definitions:
  # A worker serves both queues, unless --work-queue names one.
  labelling: &labelling
    name: unsal
    work_queue_name: labelling
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PYTHONSAFEPATH: "1"
  training: &training
    <<: *labelling
    work_queue_name: training

deployments:
  - name: run
    entrypoint: unsal.flows.orchestration.flows.run
    work_pool: *training
  - name: label
    entrypoint: unsal.flows.orchestration.flows.label
    work_pool: *labelling
  - name: rounds
    entrypoint: unsal.flows.orchestration.flows.rounds
    work_pool: *training
  - name: supervised
    entrypoint: unsal.flows.orchestration.flows.supervised
    work_pool: *training
  - name: update
    entrypoint: unsal.flows.orchestration.flows.update
    work_pool: *training
  - name: study
    entrypoint: unsal.flows.orchestration.flows.study
    work_pool: *training
  - name: predict
    entrypoint: unsal.flows.orchestration.flows.predict
    work_pool: *training
