"""What `import voxstage` offers."""
