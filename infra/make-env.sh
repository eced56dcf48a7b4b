#!/bin/sh
# Writes the .env of compose.yaml, with new passwords: make-env.sh WORKSPACE GIT_REMOTE [FILE]
set -eu
workspace=$(cd "${1:?name the workspace}" && pwd)
repository=${2:?name the git remote of the workspace}
umask 077
set -o noclobber  # the databases keep the passwords that they were created with
{
    echo "WORKSPACE='$workspace'"
    echo "WORKSPACE_OWNER=$(id -u):$(id -g)"
    echo "FIREMLOPS_REPOSITORY='$repository'"
    for name in POSTGRES_PASSWORD MONGO_PASSWORD S3_SECRET PREFECT_PASSWORD MLFLOW_PASSWORD MLFLOW_KEY; do
        echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
    done
} >"${3:-$(dirname "$0")/.env}"
