# The filesystem server with remit guard in front of it. `make images` builds the image that remit comes from.
FROM localhost/toolremit/remit:dev AS remit

FROM node:26-slim
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts
COPY --from=remit /remit /remit
ENV PATH=/app/node_modules/.bin:$PATH
USER 1000
ENTRYPOINT ["/remit"]
