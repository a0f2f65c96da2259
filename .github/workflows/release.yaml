name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

env:
  # The repository variable REGISTRY names the image registry, which must accept the workflow's token.
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: x86_64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the crate's and the chart's version
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qx "appVersion: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
      - name: Build and push both images, and take the binaries from the first
        run: |
          image="${REGISTRY:?}/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH"
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --file Containerfile --tag "$image" .
          docker build --file Containerfile --target kcl --tag "$image-kcl" .
          docker run --rm "$image" --version
          docker run --rm --entrypoint /opt/kcl/bin/python "$image-kcl" -c 'import kcl_lib'
          docker push "$image"
          docker push "$image-kcl"
          container=$(docker create "$image")
          for file in bin/outfitter bin/outfitter-render share/outfitter/NOTICES; do docker cp "$container:/usr/local/$file" .; done
          ln -s outfitter kubectl-outfitter
          tar -czf "outfitter-$GITHUB_REF_NAME-linux-$ARCH.tar.gz" outfitter outfitter-render kubectl-outfitter LICENSE NOTICES
        env:
          TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: "*.tar.gz"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Publish one image for both architectures, the chart and the binaries
        run: |
          version="${GITHUB_REF_NAME#v}"
          image="$REGISTRY/${GITHUB_REPOSITORY,,}"
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-x86_64" "$image:$version-arm64"
          docker buildx imagetools create --tag "$image:$version-kcl" "$image:$version-x86_64-kcl" "$image:$version-arm64-kcl"
          sed -i "s|^  repository: .*|  repository: $image|" deploy/chart/values.yaml
          helm package deploy/chart --version "$version" --destination dist
          (cd dist && sha256sum -- * >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --generate-notes
