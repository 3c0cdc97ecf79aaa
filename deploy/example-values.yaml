# One Hetzner pool. It needs two Secrets in the release's namespace: `hcloud`, with the key `token`, and
# `tidewater-files`, with the key `cloud-init`.
filesSecretName: tidewater-files

settings:
  limits:
    max_monthly_price: 200
  providers:
    hetzner:
      image: ubuntu-24.04
      cloud_init_file: /etc/tidewater/secrets/cloud-init
      pools:
        - { name: workers, min: 0, max: 10, server_type: cx33, location: fsn1 }
