//! A Kubernetes node autoscaler that takes Cluster Autoscaler's place.
