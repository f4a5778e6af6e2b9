#!/usr/bin/env bash
# Build the dataset that the shipped model was trained on. See docs/model-card.md.
#   training/prepare.sh IMAGES LABELS DATASET
set -euo pipefail
images=$1 labels=$2 dataset=$3 here=$(dirname "$0")
luna=(--nodules "$labels/luna16/annotations.csv" --excluded "$labels/luna16/annotations_excluded.csv")
index=(--index "$labels/luna16/scans.csv")

pulmonode prepare cubes "$images/cubes" --dataset "$dataset" "${luna[@]}"
pulmonode prepare outlines "$images/crops" --dataset "$dataset" "${index[@]}"
pulmonode prepare scans "$images/lidc" --dataset "$dataset" "${luna[@]}" "${index[@]}"
pulmonode prepare scans "$labels/ct" --dataset "$dataset" "${luna[@]}" "${index[@]}" --fold 7
pulmonode prepare scans "$images/chest" --dataset "$dataset" --index "$here/model_labelled_scans.csv" --listed-only \
    --nodules "$here/model_labelled_nodules.csv" --excluded "$here/model_labelled_excluded.csv"
