apiVersion: v2
name: tidewater
description: A Kubernetes node autoscaler that takes Cluster Autoscaler's place
type: application
version: 0.1.0
appVersion: 0.1.0
