# Pushing a tag such as v0.1.0 publishes the image, the chart and the binaries.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

env:
  # The Cluster Autoscaler release whose flags we take. kube-hetzner refuses an image tag below v1.33.0.
  COMPATIBLE_WITH: v1.36.0

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image
        run: docker build -f deploy/Dockerfile -t "tidewater:$ARCHITECTURE" .
      - name: Start it as installers do
        run: |
          start() { docker run --rm --read-only --network none --entrypoint ./cluster-autoscaler "tidewater:$ARCHITECTURE" "$@"; }
          test "$(start --version)" = "tidewater ${GITHUB_REF_NAME#v}"
          start demo
      - name: Pack the image and the binary
        run: |
          docker build -f deploy/Dockerfile --target binary --output binary .
          mkdir built
          tar -czf "built/tidewater-$GITHUB_REF_NAME-linux-$ARCHITECTURE.tar.gz" LICENSE -C binary tidewater
          docker save -o "built/$ARCHITECTURE.image" "tidewater:$ARCHITECTURE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: built

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: built
          merge-multiple: true
      - name: Log in to the registry
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
      - name: Publish the image
        run: |
          for architecture in amd64 arm64; do
            docker load -i "built/$architecture.image"
            docker tag "tidewater:$architecture" "$IMAGE:v$VERSION-$architecture"
            docker push "$IMAGE:v$VERSION-$architecture"
          done
          docker buildx imagetools create -t "$IMAGE:v$VERSION" -t "$IMAGE:$COMPATIBLE_WITH-tidewater.$VERSION" \
            "$IMAGE:v$VERSION-amd64" "$IMAGE:v$VERSION-arm64"
      - name: Publish the chart
        run: |
          sed -i "s|repository: \"\"|repository: $IMAGE|" deploy/chart/values.yaml
          helm package deploy/chart --version "$VERSION" --app-version "$VERSION" --destination built
          helm push "built/tidewater-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the binaries
        working-directory: built
        run: |
          sha256sum tidewater-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes tidewater-* SHA256SUMS
