# A scheduler, workers and an object store on one machine. See docs/deploy.md.
# Whoever reaches a scheduler can run code on it, so ports are published on loopback only.
name: tensortap

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?Choose an access key for the object store}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?Choose a secret key for the object store}

x-tensortap: &tensortap
  image: tensortap
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://store:8333
    AWS_EC2_METADATA_DISABLED: "true"
  volumes:
    - ${DATA:?Name the folder that holds the models and datasets}:/data:ro

services:
  scheduler:
    <<: *tensortap
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: dask scheduler --host scheduler --port 8786 --dashboard-address scheduler:8787
    ports: ["127.0.0.1:8786:8786", "127.0.0.1:8787:8787"]
    restart: unless-stopped

  worker:
    <<: *tensortap
    command: dask worker scheduler:8786 --nthreads 1 --memory-limit 4GB --dashboard-address 127.0.0.1:0
    deploy: {replicas: 2}
    depends_on:
      scheduler: {condition: service_started}
      bucket: {condition: service_completed_successfully}
    restart: unless-stopped

  store:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -ip=store -s3 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=100
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]
    restart: unless-stopped

  # Makes s3://runs, and tries again until the store has started.
  bucket:
    <<: *tensortap
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('runs', exist_ok=True)"]
    depends_on: [store]
    restart: on-failure

  client:
    <<: *tensortap
    entrypoint: [tensortap]
    working_dir: /data
    profiles: [client]

volumes:
  store:
