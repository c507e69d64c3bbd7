# From the root of a clone: docker build -f deploy/Dockerfile -t ordermq .
FROM node:22-slim AS build
WORKDIR /build
COPY package.json package-lock.json tsconfig.json tsconfig.build.json LICENSE ./
COPY scripts scripts
COPY src src
COPY console console
RUN npm run build && npm prune --omit=dev --ignore-scripts --no-audit
RUN mkdir bin empty && ln -s ../dist/cli/main.js bin/ordermq

FROM node:22-slim
WORKDIR /opt/ordermq
COPY --from=build /build/package.json /build/LICENSE ./
COPY --from=build /build/node_modules node_modules
COPY --from=build /build/dist dist
COPY --from=build /build/bin bin
# A new volume takes its owner from this folder.
COPY --from=build --chown=1000:1000 /build/empty /var/lib/ordermq
# On this address the broker refuses to start without accounts.
ENV ORDERMQ_HOST=0.0.0.0 ORDERMQ_DATA=/var/lib/ordermq PATH=/opt/ordermq/bin:$PATH
USER 1000:1000
VOLUME /var/lib/ordermq
EXPOSE 9876 9877
ENTRYPOINT ["ordermq"]
CMD ["serve"]
