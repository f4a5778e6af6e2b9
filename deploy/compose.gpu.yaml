# One worker on the host's first NVIDIA GPU. For more GPUs, repeat the service with other device_ids.
services:
  worker:
    deploy:
      replicas: 1
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]
