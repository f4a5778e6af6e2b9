# Build from the repository's root: docker build -f deploy/Dockerfile -t pulmonode .
# PyPI's torch for Linux brings its own CUDA libraries, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.12-slim-bookworm

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility PIP_NO_CACHE_DIR=1

COPY constraints.txt /src/
RUN pip install --constraint /src/constraints.txt torch

COPY pyproject.toml README.md LICENSE /src/
# pulmonode/ holds symbolic links to the other four folders.
COPY dicom_node /src/dicom_node
COPY migrations /src/migrations
COPY models /src/models
COPY plugin /src/plugin
COPY pulmonode /src/pulmonode
RUN pip install --constraint /src/constraints.txt /src \
    && rm -r /src \
    && useradd --system --uid 10001 --create-home pulmonode \
    && install --directory --owner pulmonode --mode 700 /var/lib/pulmonode

USER 10001
VOLUME /var/lib/pulmonode
EXPOSE 11112
ENTRYPOINT ["pulmonode"]
CMD ["serve", "--data-dir", "/var/lib/pulmonode", "--config", "/etc/pulmonode.toml"]
