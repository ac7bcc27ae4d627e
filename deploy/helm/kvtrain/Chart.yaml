apiVersion: v2
name: kvtrain
description: One kvtrain job, as a scheduler, servers and workers in Indexed Jobs or a JobSet
type: application
version: 0.1.0
appVersion: 0.1.0
# For backoffLimitPerIndex.
kubeVersion: ">=1.29.0-0"
