"""What the readers of exports share: COCO, YOLO and Hugging Face describe their own images."""
